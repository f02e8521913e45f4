//! What the integration tests share. Each uses a part of it.
#![allow(dead_code, clippy::unwrap_used, reason = "test code, of which each test binary uses a part")]

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use lalian::arrow_array::{ArrayRef, RecordBatch, StringArray};
use lalian::fs::{Bytes, Disk, Filesystem, FollowedFile, WritableFile};
use lalian::internal::Printer;
use lalian::{Batches, ColumnType, Mode, Options, ScanOptions, Snapshot, Table, TableSpec, WriteOptions};

pub const MODES: [Mode; 3] = [Mode::MergeOnWrite, Mode::MergeOnRead, Mode::CopyOnWrite];

/// A row in its printed form. `None` is NULL.
pub type Cells = Vec<Option<String>>;

pub fn cells_of(batch: &RecordBatch) -> Vec<Cells> {
    let printers: Vec<_> = batch.columns().iter().map(|column| Printer::new(column).unwrap()).collect();
    let cell = |printer: &Printer, row| {
        let mut text = Vec::new();
        printer.write(row, &mut text);
        (!printer.is_null(row)).then(|| String::from_utf8(text).unwrap())
    };
    (0..batch.num_rows()).map(|row| printers.iter().map(|printer| cell(printer, row)).collect()).collect()
}

pub fn cells(batches: lalian::Result<Batches>) -> Vec<Cells> {
    batches.unwrap().flat_map(|batch| cells_of(&batch.unwrap())).collect()
}

/// Rows as `1,a 2,b`, with nothing for NULL.
pub fn shown(batches: lalian::Result<Batches>) -> String {
    let row = |cells: Cells| cells.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join(",");
    cells(batches).into_iter().map(row).collect::<Vec<_>>().join(" ")
}

pub fn scan(snapshot: &Snapshot) -> String {
    shown(snapshot.scan(&ScanOptions::new()))
}

pub fn present(table: &Table) -> String {
    scan(&table.snapshot().unwrap())
}

/// The inverse of [`shown`], as text for the table to read. The first row names the columns.
pub fn rows(text: &str) -> RecordBatch {
    let lines: Vec<Vec<&str>> = text.split_whitespace().map(|line| line.split(',').collect()).collect();
    let column = |place: usize| {
        lines[1..].iter().map(|line| Some(line[place]).filter(|cell| !cell.is_empty())).collect::<StringArray>()
    };
    RecordBatch::try_from_iter(
        lines[0].iter().enumerate().map(|(place, name)| (name, Arc::new(column(place)) as ArrayRef)),
    )
    .unwrap()
}

pub fn upsert(table: &Table, text: &str) -> lalian::Commit {
    table.upsert([rows(text)], &WriteOptions::new()).unwrap()
}

/// An integer key `k` and a string `v`.
pub fn key_and_value(mode: Mode) -> TableSpec {
    TableSpec::new().column("k", ColumnType::Int64).column("v", ColumnType::String).key(["k"]).mode(mode)
}

/// A new table on a [`TestDisk`], its options, and the folder that holds it.
pub fn scratch_with(spec: &TableSpec, tune: impl FnOnce(Options) -> Options) -> (Table, Options, tempfile::TempDir) {
    let (folder, options) = (tempfile::tempdir().unwrap(), tune(TestDisk::options().1));
    (options.create(folder.path().join("t"), spec).unwrap(), options, folder)
}

pub fn scratch(spec: &TableSpec) -> (Table, Options, tempfile::TempDir) {
    scratch_with(spec, |options| options)
}

/// The seeds that `LALIAN_SEEDS=FIRST..END` names, or else `default`.
pub fn seeds(default: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let given = std::env::var("LALIAN_SEEDS").ok();
    let bounds = given.as_deref().and_then(|text| text.split_once(".."));
    bounds.map_or(default, |(first, end)| first.parse().unwrap()..end.parse().unwrap())
}

pub fn file_count(table: &Table) -> usize {
    std::fs::read_dir(table.path()).unwrap().count()
}

type Hook = Box<dyn FnMut(&str, &Path) -> io::Result<()> + Send>;

/// The disk, without its slow syncs, and with a hook that can act before a call or fail it.
#[derive(Default)]
pub struct TestDisk {
    hook: Mutex<Option<Hook>>,
    syncs: Arc<Syncs>,
}

#[derive(Default)]
struct Syncs {
    count: AtomicUsize,
    are_slow: AtomicBool,
}

impl TestDisk {
    /// Options with no background work, so that a test decides when it happens.
    pub fn options() -> (Arc<Self>, Options) {
        let disk = Arc::new(Self::default());
        (disk.clone(), Options::new().filesystem(disk).background(false))
    }

    /// The hook is not called for what it does itself, nor by another thread while it runs.
    pub fn set_hook(&self, hook: impl FnMut(&str, &Path) -> io::Result<()> + Send + 'static) {
        *self.hook.lock().unwrap() = Some(Box::new(hook));
    }

    pub fn syncs(&self) -> usize {
        self.syncs.count.load(Ordering::Relaxed)
    }

    /// Gives other threads time to queue up behind each sync. Returns the syncs so far.
    pub fn slow_down_syncs(&self) -> usize {
        self.syncs.are_slow.store(true, Ordering::Relaxed);
        self.syncs()
    }

    pub fn clear_hook(&self) {
        let hook = self.hook.lock().unwrap().take();
        drop(hook);
    }

    fn before(&self, call: &str, path: &Path) -> io::Result<()> {
        match self.hook.try_lock() {
            Ok(mut hook) => hook.as_mut().map_or(Ok(()), |hook| hook(call, path)),
            Err(_) => Ok(()),
        }
    }
}

impl std::fmt::Debug for TestDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TestDisk")
    }
}

struct Unsynced(Box<dyn WritableFile>, Arc<Syncs>);

impl WritableFile for Unsynced {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_at(offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.1.count.fetch_add(1, Ordering::Relaxed);
        if self.1.are_slow.load(Ordering::Relaxed) {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        Ok(())
    }
}

impl Filesystem for TestDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        Disk.create_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        Disk.remove_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        Disk.list(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.before("sync_dir", path)
    }

    fn map(&self, path: &Path) -> io::Result<Bytes> {
        self.before("map", path).and_then(|()| Disk.map(path))
    }

    fn read(&self, path: &Path, offset: u64, limit: u64) -> io::Result<Vec<u8>> {
        Disk.read(path, offset, limit)
    }

    fn follow(&self, path: &Path) -> io::Result<Box<dyn FollowedFile>> {
        Disk.follow(path)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        self.before("create", path)?;
        Ok(Box::new(Unsynced(Disk.create(path)?, self.syncs.clone())))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(Unsynced(Disk.reopen(path)?, self.syncs.clone())))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        Disk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.before("remove", path).and_then(|()| Disk.remove(path))
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Box<dyn Send + Sync>>> {
        Disk.try_lock(path)
    }
}

/// Runs `compact`, and calls `meanwhile` at each of its steps that leave the table open to writes: before each new
/// segment file, and after the last, before the swap.
pub fn interleaved(disk: &TestDisk, compact: impl FnOnce() + Send, mut meanwhile: impl FnMut(usize)) {
    let ((pause, paused), (resume, resumed)) = (std::sync::mpsc::channel(), std::sync::mpsc::channel());
    let (writer, mut has_new_segment, mut is_over) = (std::thread::current().id(), false, false);
    let pause = Arc::new(Mutex::new(Some(pause)));
    let from_hook = pause.clone();
    disk.set_hook(move |call, path| {
        let is_segment = path.to_string_lossy().contains("segment-");
        // A compaction that discards its work runs again with writers held off, and cannot be paused for them.
        is_over |= is_segment && call == "remove" && std::thread::current().id() != writer;
        let is_segment = is_segment && call == "create";
        let is_step = is_segment || (call == "sync_dir" && std::mem::take(&mut has_new_segment));
        has_new_segment |= is_segment;
        if is_step && !is_over && std::thread::current().id() != writer {
            from_hook.lock().unwrap().iter().for_each(|pause| pause.send(()).unwrap());
            resumed.recv().map_err(io::Error::other)?;
        }
        Ok(())
    });
    std::thread::scope(|scope| {
        let (resume, paused) = (resume, paused);
        scope.spawn(move || {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(compact));
            pause.lock().unwrap().take();
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
        for (step, ()) in paused.iter().enumerate() {
            meanwhile(step);
            resume.send(()).unwrap();
        }
    });
    disk.clear_hook();
}

/// Each type, with two values in ascending order.
pub const TYPES: [(&str, &str, &str); 21] = [
    ("bool", "false", "true"),
    ("int8", "-128", "127"),
    ("int16", "-32768", "32767"),
    ("int32", "-2147483648", "2147483647"),
    ("int64", "-9223372036854775808", "9223372036854775807"),
    ("uint8", "0", "255"),
    ("uint16", "0", "65535"),
    ("uint32", "0", "4294967295"),
    ("uint64", "0", "18446744073709551615"),
    ("float32", "-inf", "0.1"),
    ("float64", "1e300", "NaN"),
    ("decimal(5,2)", "-999.99", "0.50"),
    ("decimal(38,0)", "-99999999999999999999999999999999999999", "99999999999999999999999999999999999999"),
    ("date", "0001-01-01", "9999-12-31"),
    ("time", "00:00:00", "23:59:59.999999"),
    ("timestamp", "1969-12-31T23:59:59.999999", "9999-12-31T23:59:59"),
    ("timestamptz", "1970-01-01T08:00:00+08:00", "2024-01-31T08:00:00.000001+08:00"),
    ("string", "", "铜管\0"),
    ("binary", "", "00ff"),
    ("list<struct<a:timestamptz>>", "[]", r#"[null,{"a":null},{"a":"2024-01-31T00:00:00+08:00"}]"#),
    ("struct<a:list<float32>,b:binary>", r#"{"a":null,"b":null}"#, r#"{"a":["NaN",1.5],"b":"00"}"#),
];
