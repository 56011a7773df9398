# Fails unless ScriptDom takes every statement of a log as one of SQL Server 2012's.
param([string] $Library, [string] $Log)
$ErrorActionPreference = 'Stop'
Add-Type -Path $Library
$parser = [Microsoft.SqlServer.TransactSql.ScriptDom.TSql110Parser]::new($true)

function Get-Faults([string] $Statement) {
    $faults = $null
    $null = $parser.Parse([IO.StringReader]::new($Statement), [ref] $faults)
    $faults | ForEach-Object Message
}

if (-not (Get-Faults 'SELECT a FROM t ORDER BY a LIMIT 1')) { throw 'The parser takes a statement that is wrong.' }
$text = [IO.File]::ReadAllText($Log, [Text.Encoding]::Unicode)
$statements = @($text.Split([char] 0) | Where-Object Length | Sort-Object -Unique -CaseSensitive)
if (-not $statements) { throw "$Log holds no statement." }
$refused = 0
foreach ($statement in $statements) {
    $faults = Get-Faults $statement
    if ($faults) {
        $refused++
        "$statement`n  $faults"
    }
}
"ScriptDom refused $refused of $($statements.Count) statements."
exit [int] ($refused -gt 0)
