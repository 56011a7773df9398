/* PostgreSQL's ODBC driver, made to look like one for which we have no server. It is linked against the real driver,
 * in which the manager finds every function that is not defined here.
 *
 * With DISGUISE=db2 it writes only 32 bits of a value's length, as libdb2.so does. With DISGUISE=sqlserver it calls
 * itself SQL Server, appends each statement and a NUL to the file in STATEMENT_LOG, and respells it for PostgreSQL. */

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DBMS_NAME 17

static void *real(const char *name) { return dlsym(dlopen(REAL_DRIVER, RTLD_NOW), name); }

static int is(const char *disguise) { return strcmp(getenv("DISGUISE"), disguise) == 0; }

short SQLGetData(void *statement, unsigned short column, short type, void *value, long size, long *length) {
    short (*get)(void *, unsigned short, short, void *, long, long *) = real("SQLGetData");
    long whole = 0;
    short status = get(statement, column, type, value, size, is("db2") ? &whole : length);
    int32_t lower = (int32_t)whole;
    if (is("db2")) memcpy(length, &lower, sizeof lower);
    return status;
}

short SQLGetInfoW(void *connection, unsigned short what, uint16_t *value, short size, short *length) {
    static const uint16_t name[] = u"Microsoft SQL Server";
    short (*get)(void *, unsigned short, uint16_t *, short, short *) = real("SQLGetInfoW");
    if (what != DBMS_NAME || !is("sqlserver")) return get(connection, what, value, size, length);
    memcpy(value, name, sizeof name);
    *length = sizeof name - sizeof *name;
    return 0;
}

static size_t starts(const uint16_t *text, const char *word) {
    size_t at = 0;
    while (word[at] && text[at] == word[at]) at++;
    return word[at] ? 0 : at;
}

static uint16_t *put(uint16_t *out, const char *word) {
    while (*word) *out++ = *word++;
    return out;
}

static void respell(const uint16_t *in, uint16_t *out) {
    size_t skip;
    for (int in_text = 0; *in;) {
        if (*in == '\'') in_text = !in_text;
        if (in_text) {
            *out++ = *in++;
        } else if ((skip = starts(in, " WITH (UPDLOCK)")) || (skip = starts(in, "TOP 1 "))) {
            in += skip;
        } else if (starts(in, "0x")) {
            out = put(out, "'\\x");
            for (in += 2; *in && *in < 128 && strchr("0123456789abcdef", *in);) *out++ = *in++;
            out = put(out, "'::bytea");
        } else {
            *out++ = *in == '[' || *in == ']' ? '"' : *in;
            in++;
        }
    }
    *out = 0;
}

short SQLExecDirectW(void *statement, const uint16_t *sql, int length) {
    short (*execute)(void *, const uint16_t *, int) = real("SQLExecDirectW");
    if (!is("sqlserver")) return execute(statement, sql, length);
    size_t count = 0;
    while (sql[count]) count++;
    FILE *log = fopen(getenv("STATEMENT_LOG"), "a");
    setvbuf(log, NULL, _IONBF, 0);
    fwrite(sql, sizeof *sql, count + 1, log);
    fclose(log);
    uint16_t *respelled = calloc(6 * count + 1, sizeof *sql);
    respell(sql, respelled);
    short status = execute(statement, respelled, length);
    free(respelled);
    return status;
}
