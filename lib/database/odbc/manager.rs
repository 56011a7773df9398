//! The system's ODBC driver manager, loaded at first use, so that a machine without one can build and
//! run everything else. Every call blocks.
//!
//! This is the crate's foreign interface, and each `unsafe` here rests on the same facts: the
//! signatures are those of `sql.h` and `sqlucode.h`; a handle is used only while its owner lives and by
//! one thread at a time; and each buffer outlives the call, which is told its true length.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::time::Duration;

use libloading::Library;
use tidepoll_base::error::{Class, Error, Result};

use super::form::{Form, marked, shortest};
use crate::failure::{class_of_state, hidden_rows, locked};
use crate::{Raw, Rows};

type Pointer = *mut c_void;

const ENVIRONMENT: i16 = 1;
const CONNECTION: i16 = 2;
const STATEMENT: i16 = 3;
const NO_DATA: i16 = 100;
const NULL_DATA: isize = -1;
const C_WCHAR: i16 = -8;
const C_FLOAT: i16 = 7;
const C_DOUBLE: i16 = 8;
const C_BINARY: i16 = -2;
const ATTR_QUERY_TIMEOUT: i32 = 0;
const ATTR_AUTOCOMMIT: i32 = 102;
const ATTR_LOGIN_TIMEOUT: i32 = 103;
const ATTR_ODBC_VERSION: i32 = 200;
const INFO_DBMS_NAME: u16 = 17;
const DESC_CONCISE_TYPE: u16 = 2;
const DESC_TYPE_NAME: u16 = 14;
const DESC_NAME: u16 = 1011;

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($argument:ty),*);)*) => {
        struct Manager {
            $($field: unsafe extern "system" fn($($argument),*) -> i16,)*
            _library: Library,
        }

        fn load(file: &str) -> Result<Manager, libloading::Error> {
            unsafe {
                let library = Library::new(file)?;
                Ok(Manager { $($field: *library.get($symbol)?,)* _library: library })
            }
        }
    };
}

functions! {
    allocate = b"SQLAllocHandle"(i16, Pointer, *mut Pointer);
    free = b"SQLFreeHandle"(i16, Pointer);
    diagnose = b"SQLGetDiagRecW"(i16, Pointer, i16, *mut u16, *mut i32, *mut u16, i16, *mut i16);
    set_environment = b"SQLSetEnvAttr"(Pointer, i32, usize, i32);
    set_connection = b"SQLSetConnectAttrW"(Pointer, i32, usize, i32);
    set_statement = b"SQLSetStmtAttrW"(Pointer, i32, usize, i32);
    connect = b"SQLDriverConnectW"(Pointer, Pointer, *const u16, i16, *mut u16, i16, *mut i16, u16);
    disconnect = b"SQLDisconnect"(Pointer);
    info = b"SQLGetInfoW"(Pointer, u16, *mut u16, i16, *mut i16);
    end_transaction = b"SQLEndTran"(i16, Pointer, i16);
    execute = b"SQLExecDirectW"(Pointer, *const u16, i32);
    execute_utf8 = b"SQLExecDirect"(Pointer, *const u8, i32);
    row_count = b"SQLRowCount"(Pointer, *mut isize);
    column_count = b"SQLNumResultCols"(Pointer, *mut i16);
    attribute = b"SQLColAttributeW"(Pointer, u16, u16, *mut u16, i16, *mut i16, *mut isize);
    attribute_utf8 = b"SQLColAttribute"(Pointer, u16, u16, *mut u16, i16, *mut i16, *mut isize);
    fetch = b"SQLFetch"(Pointer);
    data = b"SQLGetData"(Pointer, u16, i16, *mut u16, isize, *mut isize);
    primary_keys = b"SQLPrimaryKeysW"(Pointer, *const u16, i16, *const u16, i16, *const u16, i16);
    statistics = b"SQLStatisticsW"(Pointer, *const u16, i16, *const u16, i16, *const u16, i16, u16, u16);
    tables = b"SQLTablesW"(Pointer, *const u16, i16, *const u16, i16, *const u16, i16, *const u16, i16);
}

fn manager() -> Result<&'static Manager> {
    static MANAGER: LazyLock<Result<Manager, String>> = LazyLock::new(|| {
        let first = load("libodbc.so.2");
        first.or_else(|error| load("libodbc.2.dylib").map_err(|_| error)).map_err(|error| error.to_string())
    });
    MANAGER.as_ref().map_err(|cause| {
        Error::needs_person(format!("unixODBC cannot be loaded: {cause}")).with_help(
            "install it (on Debian, the package libodbc2) with your database's driver, then restart tidepoll",
        )
    })
}

/// Tells the manager that a text ends at its NUL.
const TERMINATED: i16 = -3;

/// The most that is read of one value: the largest `max_record_size`, in UTF-16.
const MOST_VALUE_BYTES: usize = 2 << 30;

/// A length or count that a driver has written over a zero. Db2's `libdb2.so` writes only its lower 32 bits, so that
/// NULL's -1 would read as 4,294,967,295.
fn signed(written: isize) -> isize {
    u32::try_from(written).map_or(written, |lower| lower.cast_signed() as isize)
}

fn wide(text: &str) -> Result<Vec<u16>> {
    if text.contains('\0') {
        return Err(Error::bad_record("ODBC cannot send a NUL character"));
    }
    Ok(text.encode_utf16().chain([0]).collect())
}

fn narrow(text: &[u16]) -> String {
    String::from_utf16_lossy(text.split(|unit| *unit == 0).next().unwrap_or_default())
}

struct Handle {
    manager: &'static Manager,
    kind: i16,
    raw: Pointer,
}

// ODBC handles belong to no thread.
unsafe impl Send for Handle {}

impl Handle {
    fn new(kind: i16, parent: Option<&Self>) -> Result<Self> {
        let (manager, mut raw) = (manager()?, null_mut());
        let status = unsafe { (manager.allocate)(kind, parent.map_or(null_mut(), |parent| parent.raw), &raw mut raw) };
        parent.map_or(Ok(true), |parent| parent.check(status))?;
        if raw.is_null() {
            Err(Error::outage("the driver manager gave no handle"))
        } else {
            Ok(Self { manager, kind, raw })
        }
    }

    /// Says whether the call gave data.
    fn check(&self, status: i16) -> Result<bool> {
        if matches!(status, 0 | 1 | NO_DATA) {
            return Ok(status != NO_DATA);
        }
        let (mut state, mut message, mut native, mut length) = ([0; 6], [0; 1024], 0, 0);
        unsafe {
            let (state, message) = (state.as_mut_ptr(), message.as_mut_ptr());
            (self.manager.diagnose)(self.kind, self.raw, 1, state, &raw mut native, message, 1023, &raw mut length);
        }
        let (state, message) = (narrow(&state), narrow(&message).split_whitespace().collect::<Vec<_>>().join(" "));
        // PostgreSQL's driver passes on the server's state.
        if state == "55P03" {
            return Err(locked(message));
        } else if state == "42501" && message.contains("row-level security") {
            return Err(hidden_rows(message));
        }
        // The SQLite driver has one state for all errors, and the manager only warns of a missing driver.
        let is_wrong = message.contains("no such ") || message.contains("Can't open lib");
        Err(Error::new(if is_wrong { Class::NeedsPerson } else { class_of_state(&state) }, message))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        unsafe { (self.manager.free)(self.kind, self.raw) };
    }
}

/// A column as the driver describes it.
pub struct Described {
    pub name: String,
    /// One of the standard's `SQL_…` codes, or the driver's own.
    pub code: isize,
    pub type_name: String,
}

impl Described {
    /// BINARY, VARBINARY, LONGVARBINARY, and Db2's BLOB.
    pub fn is_binary(&self) -> bool {
        matches!(self.code, -4..=-2 | -98)
    }

    /// FLOAT, REAL, DOUBLE, and Db2's DECFLOAT.
    pub fn is_float(&self) -> bool {
        matches!(self.code, 6..=8 | -360)
    }

    pub fn is_number(&self) -> bool {
        matches!(self.code, -6 | -5 | 2..=8)
    }
}

pub enum Request {
    Sql(String),
    PrimaryKeys { schema: Option<String>, table: String },
    Indexes { schema: Option<String>, table: String },
    Tables,
}

pub struct Session {
    // Fields drop in this order, which is the one that ODBC demands.
    connection: Handle,
    _environment: Handle,
    query_timeout: Duration,
    /// Statements and names go as UTF-8, for a driver without the wide functions.
    pub is_utf8: bool,
}

fn seconds(time: Duration) -> usize {
    usize::try_from(time.as_secs().clamp(1, 1_000_000)).unwrap_or(1)
}

impl Session {
    pub fn connect(text: &str, login_timeout: Duration, query_timeout: Duration) -> Result<Self> {
        let environment = Handle::new(ENVIRONMENT, None)?;
        let manager = environment.manager;
        environment.check(unsafe { (manager.set_environment)(environment.raw, ATTR_ODBC_VERSION, 3, 0) })?;
        let (connection, text, mut length) = (Handle::new(CONNECTION, Some(&environment))?, wide(text)?, 0);
        connection.check(unsafe {
            (manager.set_connection)(connection.raw, ATTR_LOGIN_TIMEOUT, seconds(login_timeout), 0);
            (manager.connect)(connection.raw, null_mut(), text.as_ptr(), TERMINATED, null_mut(), 0, &raw mut length, 0)
        })?;
        Ok(Self { connection, _environment: environment, query_timeout, is_utf8: false })
    }

    pub fn product(&mut self) -> Result<String> {
        let (handle, mut name, mut length) = (&self.connection, [0; 128], 0);
        handle.check(unsafe {
            (handle.manager.info)(handle.raw, INFO_DBMS_NAME, name.as_mut_ptr(), 254, &raw mut length)
        })?;
        Ok(narrow(&name))
    }

    pub fn set_autocommit(&mut self, on: bool) -> Result<()> {
        let handle = &self.connection;
        handle.check(unsafe { (handle.manager.set_connection)(handle.raw, ATTR_AUTOCOMMIT, on.into(), 0) }).map(drop)
    }

    pub fn end_transaction(&mut self, commit: bool) -> Result<()> {
        let handle = &self.connection;
        handle.check(unsafe { (handle.manager.end_transaction)(CONNECTION, handle.raw, (!commit).into()) }).map(drop)
    }

    pub fn run(&mut self, request: &Request) -> Result<Outcome<'_>> {
        let statement = Handle::new(STATEMENT, Some(&self.connection))?;
        let (manager, raw) = (statement.manager, statement.raw);
        // A driver without time-outs refuses this, and then only our own applies.
        unsafe { (manager.set_statement)(raw, ATTR_QUERY_TIMEOUT, seconds(self.query_timeout), 0) };
        let status = match request {
            Request::Sql(sql) if self.is_utf8 && !sql.contains('\0') => {
                let sql = format!("{sql}\0");
                unsafe { (manager.execute_utf8)(raw, sql.as_ptr(), TERMINATED.into()) }
            }
            Request::Sql(sql) => unsafe { (manager.execute)(raw, wide(sql)?.as_ptr(), TERMINATED.into()) },
            Request::Tables => unsafe { (manager.tables)(raw, null(), 0, null(), 0, null(), 0, null(), 0) },
            Request::PrimaryKeys { schema, table } | Request::Indexes { schema, table } => {
                let (schema, table) = (schema.as_deref().map(wide).transpose()?, wide(table)?);
                let (schema, length) = schema.as_ref().map_or((null(), 0), |schema| (schema.as_ptr(), TERMINATED));
                if matches!(request, Request::PrimaryKeys { .. }) {
                    unsafe { (manager.primary_keys)(raw, null(), 0, schema, length, table.as_ptr(), TERMINATED) }
                } else {
                    unsafe { (manager.statistics)(raw, null(), 0, schema, length, table.as_ptr(), TERMINATED, 1, 0) }
                }
            }
        };
        statement.check(status)?;
        Ok(Outcome { statement, session: self })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.end_transaction(false);
        unsafe { (self.connection.manager.disconnect)(self.connection.raw) };
    }
}

pub struct Outcome<'a> {
    statement: Handle,
    session: &'a mut Session,
}

impl Outcome<'_> {
    pub fn rows_changed(&self) -> Result<u64> {
        let (handle, mut count) = (&self.statement, 0);
        handle.check(unsafe { (handle.manager.row_count)(handle.raw, &raw mut count) })?;
        Ok(u64::try_from(signed(count)).unwrap_or(0))
    }

    pub fn columns(&self) -> Result<Vec<Described>> {
        let (handle, mut count) = (&self.statement, 0);
        handle.check(unsafe { (handle.manager.column_count)(handle.raw, &raw mut count) })?;
        let is_utf8 = self.session.is_utf8;
        let ask = if is_utf8 { handle.manager.attribute_utf8 } else { handle.manager.attribute };
        let attribute = |column: u16, field: u16| {
            let (mut text, mut length, mut number) = ([0_u16; 512], 0_i16, 0_isize);
            handle.check(unsafe {
                let text = text.as_mut_ptr();
                ask(handle.raw, column, field, text, 1022, &raw mut length, &raw mut number)
            })?;
            let text = if is_utf8 {
                let bytes: Vec<u8> =
                    text.iter().flat_map(|unit| unit.to_ne_bytes()).take_while(|byte| *byte != 0).collect();
                String::from_utf8_lossy(&bytes).into_owned()
            } else {
                narrow(&text)
            };
            // Some drivers write only the lower half of the number.
            Ok::<_, Error>((text, isize::from(number as i16)))
        };
        let describe = |column| {
            let (name, type_name) = (attribute(column, DESC_NAME)?.0, attribute(column, DESC_TYPE_NAME)?.0);
            Ok(Described { name, code: attribute(column, DESC_CONCISE_TYPE)?.1, type_name })
        };
        (1..=count.unsigned_abs()).map(describe).collect()
    }

    pub fn fetch(&self, rows: &mut Rows, form_of: impl Fn(&Described) -> Form) -> Result<()> {
        let (handle, forms) = (&self.statement, self.columns()?.iter().map(form_of).collect::<Vec<_>>());
        let (mut piece, mut whole) = (vec![0; 8192], Vec::new());
        while handle.check(unsafe { (handle.manager.fetch)(handle.raw) })? {
            for (number, &form) in (1..).zip(&forms) {
                if matches!(form, Form::Single | Form::Double) {
                    let text = self.read_float(number, form)?;
                    rows.push(text.as_ref().map_or(Raw::Null, |text| Raw::Number(text.as_bytes())));
                } else if !self.read(number, form == Form::Bytes, &mut piece, &mut whole)? {
                    rows.push(Raw::Null);
                } else if form == Form::Bytes {
                    rows.push(Raw::Blob(&whole));
                } else {
                    let units = whole.as_chunks().0.iter().map(|pair| u16::from_ne_bytes(*pair));
                    let text: Result<String, _> = char::decode_utf16(units).collect();
                    let digits = text.as_deref().ok().filter(|_| form == Form::TextOrMarked).and_then(marked);
                    // Half a surrogate pair is no text, and is passed on as a byte that is none either.
                    let text = text.as_ref().map_or(&[0xff][..], |text| text.as_bytes());
                    rows.push(match &digits {
                        Some(digits) => Raw::Number(digits.as_bytes()),
                        None if form == Form::Digits => Raw::Number(text),
                        None => Raw::Text(text),
                    });
                }
            }
            if !rows.end_row() {
                break;
            }
        }
        Ok(())
    }

    /// Takes the float's bits, and spells them itself. `None` for NULL.
    fn read_float(&self, column: u16, form: Form) -> Result<Option<String>> {
        let (handle, mut single, mut double, mut length) = (&self.statement, 0_f32, 0_f64, 0);
        let (code, buffer, size): (_, *mut u16, _) = match form {
            Form::Single => (C_FLOAT, (&raw mut single).cast(), 4),
            _ => (C_DOUBLE, (&raw mut double).cast(), 8),
        };
        handle.check(unsafe { (handle.manager.data)(handle.raw, column, code, buffer, size, &raw mut length) })?;
        Ok((signed(length) != NULL_DATA)
            .then(|| if form == Form::Single { shortest(single) } else { shortest(double) }))
    }

    /// Reads a value of any length into `whole`. False for NULL.
    fn read(&self, column: u16, binary: bool, piece: &mut [u16], whole: &mut Vec<u8>) -> Result<bool> {
        let (handle, size) = (&self.statement, size_of_val(piece));
        let (form, room) = if binary { (C_BINARY, size) } else { (C_WCHAR, size - 2) };
        whole.clear();
        loop {
            let mut left = 0;
            let status = unsafe {
                (handle.manager.data)(handle.raw, column, form, piece.as_mut_ptr(), size.cast_signed(), &raw mut left)
            };
            if !handle.check(status)? {
                return Ok(true);
            }
            let left = signed(left);
            if left == NULL_DATA {
                return Ok(false);
            }
            // Any other negative length means that the driver does not know how much is left.
            let last = usize::try_from(left).ok().filter(|left| *left <= room);
            if whole.len() > MOST_VALUE_BYTES {
                return Err(Error::needs_person(format!(
                    "the driver gives more than 2 GiB as the value of column {column}"
                ))
                .with_help("leave the column out with `columns`"));
            }
            whole.extend(piece.iter().flat_map(|unit| unit.to_ne_bytes()).take(last.unwrap_or(room)));
            if last.is_some() {
                return Ok(true);
            }
        }
    }
}
