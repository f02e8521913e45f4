//! A filesystem in memory that is as cruel as POSIX allows.
//!
//! At a power cut it keeps, drops or tears each write that was not synced, and keeps or drops each such change to a
//! directory, whatever it does with the others. After a failed sync the writes stay readable, and no later sync saves
//! them, as on Linux.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use lalian::fs::{Bytes, Filesystem, FollowedFile, HeldFile, WritableFile};

/// The line that asked for a sync.
pub type Site = &'static Location<'static>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// The machine stops.
    PowerCut,
    /// The process stops, and what it wrote stays in the page cache.
    Kill,
    /// One call fails, perhaps after doing some or all of its work.
    Error,
    /// The disk has little room from now on, apart from what removals free.
    Full,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Node {
    Directory,
    File(usize),
}

#[derive(Debug, Clone, Default)]
struct File {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset + bytes.len()), 0);
    file[offset..offset + bytes.len()].copy_from_slice(bytes);
}

impl File {
    fn save_at_random(&mut self, random: &mut fastrand::Rng) {
        for (offset, bytes) in std::mem::take(&mut self.unsynced) {
            let mut in_folder = random.fork();
            let old_len = self.durable.len();
            let (start, end) = match in_folder.u8(..5) {
                0 => continue,
                1 => (0, in_folder.usize(..=bytes.len())),
                2 => (in_folder.usize(..=bytes.len()), bytes.len()),
                _ => (0, bytes.len()),
            };
            // The length may be saved without the bytes, which leaves zeros or another file's remains.
            if in_folder.bool() {
                self.durable.resize(old_len.max(offset + bytes.len()), [0, 0xA5][in_folder.usize(..2)]);
            }
            overwrite(&mut self.durable, offset + start, &bytes[start..end]);
        }
    }
}

/// One atomic change to a directory: what each name stands for afterwards.
type Change = Vec<(PathBuf, Option<Node>)>;

fn apply(names: &mut BTreeMap<PathBuf, Node>, change: &Change) {
    for (path, node) in change {
        match node {
            Some(node) => names.insert(path.clone(), *node),
            None => names.remove(path),
        };
    }
}

#[derive(Debug, Clone)]
pub struct Machine {
    names: BTreeMap<PathBuf, Node>,
    durable_names: BTreeMap<PathBuf, Node>,
    unsynced_names: Vec<Change>,
    files: Vec<Arc<File>>,
    pub random: fastrand::Rng,
    pub calls: usize,
    /// The numbers of the calls at which to strike, and how.
    pub plan: Vec<(usize, Fault)>,
    pub struck: Option<Fault>,
    capacity: usize,
    pub ignored_sync: Option<Site>,
    pub syncs: BTreeSet<Site>,
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        let names = BTreeMap::from([("/".into(), Node::Directory)]);
        Self {
            durable_names: names.clone(),
            names,
            unsynced_names: Vec::new(),
            files: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
            calls: 0,
            plan: Vec::new(),
            struck: None,
            capacity: usize::MAX,
            ignored_sync: None,
            syncs: BTreeSet::new(),
        }
    }

    /// A new process, with room on the disk.
    pub fn restart(&mut self) {
        self.calls = 0;
        self.plan.clear();
        self.struck = None;
        self.capacity = usize::MAX;
    }

    pub fn cut_power(&mut self) {
        for change in std::mem::take(&mut self.unsynced_names) {
            if self.random.bool() {
                apply(&mut self.durable_names, &change);
            }
        }
        let kept = self.durable_names.clone();
        self.durable_names.retain(|path, _| path.ancestors().all(|outer| kept.contains_key(outer)));
        self.names = self.durable_names.clone();
        for file in self.files.iter_mut().filter(|file| !file.unsynced.is_empty() || file.cached != file.durable) {
            let file = Arc::make_mut(file);
            file.save_at_random(&mut self.random);
            file.cached = file.durable.clone();
        }
    }

    pub fn files(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.names.iter().filter_map(|(path, node)| match node {
            Node::File(number) => Some((path.as_path(), self.files[*number].cached.as_slice())),
            Node::Directory => None,
        })
    }

    /// Puts other bytes in a file, or removes it, behind the table's back.
    pub fn replace(&mut self, path: &Path, bytes: Option<Vec<u8>>) {
        let node =
            bytes.map(|bytes| self.add_file(File { cached: bytes.clone(), durable: bytes, unsynced: Vec::new() }));
        let change = vec![(path.to_owned(), node)];
        apply(&mut self.names, &change);
        apply(&mut self.durable_names, &change);
    }

    fn add_file(&mut self, file: File) -> Node {
        self.files.push(Arc::new(file));
        Node::File(self.files.len() - 1)
    }

    fn used_bytes(&self) -> usize {
        self.files().map(|(_, bytes)| bytes.len()).sum()
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.struck, Some(Fault::PowerCut | Fault::Kill))
    }

    /// Counts a call, and does `work` unless a fault stops it. `work` learns whether the call is going to fail.
    fn call<T>(&mut self, work: impl FnOnce(&mut Self, bool) -> io::Result<T>) -> io::Result<T> {
        let fault = self.plan.iter().find(|(call, _)| *call == self.calls).map(|(_, fault)| *fault);
        self.calls += 1;
        if !self.is_gone() {
            self.struck = fault.or(self.struck);
        }
        match fault {
            _ if self.is_gone() => Err(io::Error::other("the process is gone")),
            Some(Fault::Error) => work(self, true).and(Err(io::Error::other("a simulated fault"))),
            Some(_) => {
                self.capacity = self.used_bytes() + self.random.usize(..600);
                work(self, false)
            }
            None => work(self, false),
        }
    }

    fn node(&self, path: &Path) -> io::Result<Node> {
        self.names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn file(&self, path: &Path) -> io::Result<usize> {
        if let Node::File(number) = self.node(path)? { Ok(number) } else { Err(ErrorKind::IsADirectory.into()) }
    }

    fn change(&mut self, change: Change, fails: bool) {
        if !fails || self.random.bool() {
            apply(&mut self.names, &change);
            self.unsynced_names.push(change);
        }
    }

    fn add(&mut self, path: &Path, node: Node, fails: bool) -> io::Result<()> {
        self.node(path.parent().unwrap_or(path))?;
        if self.names.contains_key(path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.change(vec![(path.to_owned(), Some(node))], fails);
        Ok(())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let inside = self.names.keys().filter(|name| name.parent() == Some(path));
        self.node(path).map(|_| inside.map(|name| name.file_name().unwrap().to_string_lossy().into()).collect())
    }

    fn does_sync(&mut self, site: Site) -> bool {
        self.syncs.insert(site);
        self.ignored_sync != Some(site)
    }
}

#[derive(Debug, Clone)]
pub struct SimulatedDisk(Arc<Mutex<Machine>>);

impl SimulatedDisk {
    pub fn new(machine: Machine) -> Self {
        Self(Arc::new(Mutex::new(machine)))
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock().unwrap()
    }

    fn open(&self, path: &Path) -> io::Result<Box<OpenFile>> {
        let number = self.machine().call(|machine, _| machine.file(path))?;
        Ok(Box::new(OpenFile { disk: self.clone(), number, path: path.to_owned() }))
    }
}

impl Filesystem for SimulatedDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.machine().call(|machine, fails| machine.add(path, Node::Directory, fails))
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.machine().call(|machine, fails| {
            if machine.list(path)?.is_empty() {
                machine.change(vec![(path.to_owned(), None)], fails);
                Ok(())
            } else {
                Err(ErrorKind::DirectoryNotEmpty.into())
            }
        })
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.machine().call(|machine, _| machine.list(path))
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let site = Location::caller();
        self.machine().call(|machine, fails| {
            if machine.does_sync(site) && !fails {
                let in_folder = machine.unsynced_names.extract_if(.., |change| change[0].0.parent() == Some(path));
                for change in in_folder {
                    apply(&mut machine.durable_names, &change);
                }
            }
            machine.node(path).map(drop)
        })
    }

    fn map(&self, path: &Path) -> io::Result<Bytes> {
        self.read(path, 0, u64::MAX).map(Bytes::from)
    }

    fn read(&self, path: &Path, offset: u64, limit: u64) -> io::Result<Vec<u8>> {
        self.machine().call(|machine, _| {
            let rest = machine.files[machine.file(path)?].cached.get(offset as usize..).unwrap_or_default();
            Ok(rest[..rest.len().min(limit as usize)].to_vec())
        })
    }

    fn follow(&self, path: &Path) -> io::Result<Box<dyn FollowedFile>> {
        Ok(self.open(path)?)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        let number = self.machine().call(|machine, fails| {
            let node = machine.add_file(File::default());
            machine.add(path, node, fails).map(|()| machine.files.len() - 1)
        })?;
        Ok(Box::new(OpenFile { disk: self.clone(), number, path: path.to_owned() }))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(self.open(path)?)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.machine().call(|machine, fails| {
            machine.node(from).map(|node| machine.change(vec![(from.into(), None), (to.into(), Some(node))], fails))
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.machine()
            .call(|machine, fails| machine.file(path).map(|_| machine.change(vec![(path.into(), None)], fails)))
    }

    /// A simulation has one writer at a time.
    fn try_lock(&self, path: &Path) -> io::Result<Option<Box<dyn HeldFile>>> {
        match self.create(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => Ok(Some(Box::new(Lock))),
        }
    }
}

struct OpenFile {
    disk: SimulatedDisk,
    number: usize,
    path: PathBuf,
}

struct Lock;

impl HeldFile for Lock {
    fn is_in_place(&self) -> io::Result<bool> {
        Ok(true)
    }
}

impl HeldFile for OpenFile {
    fn is_in_place(&self) -> io::Result<bool> {
        Ok(self.disk.machine().file(&self.path)? == self.number)
    }
}

impl FollowedFile for OpenFile {
    fn peek(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let bytes = self.disk.read(&self.path, offset, buffer.len() as u64)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Ok(())
    }
}

impl WritableFile for OpenFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.disk.machine().call(|machine, fails| {
            let offset = offset as usize;
            let room = machine.capacity.saturating_sub(machine.used_bytes());
            let file = Arc::make_mut(&mut machine.files[self.number]);
            let fitting = bytes.len().min(file.cached.len().saturating_add(room).saturating_sub(offset));
            let written = &bytes[..if fails { [0, fitting / 2, fitting][machine.random.usize(..3)] } else { fitting }];
            if !written.is_empty() {
                overwrite(&mut file.cached, offset, written);
                file.unsynced.push((offset, written.to_vec()));
            }
            if fitting < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
        })
    }

    fn sync(&self) -> io::Result<()> {
        let site = Location::caller();
        self.disk.machine().call(|machine, fails| {
            let does_sync = machine.does_sync(site);
            let file = Arc::make_mut(&mut machine.files[self.number]);
            if fails {
                file.save_at_random(&mut machine.random);
            } else if does_sync {
                for (offset, bytes) in file.unsynced.drain(..) {
                    overwrite(&mut file.durable, offset, &bytes);
                }
            }
            Ok(())
        })
    }
}
