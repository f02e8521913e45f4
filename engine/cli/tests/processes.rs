//! Real processes on the real disk: killed, racing one another, and with no right to write.
#![expect(clippy::unwrap_used, reason = "test code")]

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

fn command(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lalian"));
    command.args(line.split(' ')).current_dir(folder).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn finish(child: Child) -> String {
    let done = child.wait_with_output().unwrap();
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap()
}

fn run(folder: &Path, line: &str) -> String {
    finish(command(folder, line).spawn().unwrap())
}

/// Day `day` of a table: each has other keys, and changes a third of the rows.
fn snapshot(day: u64) -> String {
    let rows = (day..3000 + day).map(|key| format!("{key},row {key} of day {}\n", (day + key) / 3));
    ["k,v\n".to_owned()].into_iter().chain(rows).collect()
}

/// `LALIAN_KILLS=500` runs it for longer.
#[test]
fn killed_command_leaves_a_table_that_verifies_and_holds_a_whole_version() {
    let wanted: u64 = std::env::var("LALIAN_KILLS").map_or(24, |count| count.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    let mut kills = 0;
    for mode in ["mow", "mor", "cow"].iter().cycle() {
        let folder = tempfile::tempdir().unwrap();
        let mut day = 0;
        let enough = wanted.min(kills + wanted.div_ceil(3).min(25));
        let folder = folder.path();
        let load = format!("sync t next.csv --key k --memory 1MB --mode {mode}");
        let began = Instant::now();
        std::fs::write(folder.join("next.csv"), snapshot(0)).unwrap();
        run(folder, &load);
        let longest = 3 * began.elapsed();
        while kills < enough {
            std::fs::write(folder.join("next.csv"), snapshot(day + 1)).unwrap();
            let line = if random.u8(..3) == 0 { "compact t --full" } else { &load };
            let mut child = command(folder, line).spawn().unwrap();
            std::thread::sleep(longest.mul_f64(random.f64()));
            child.kill().unwrap();
            let done = child.wait_with_output().unwrap();
            assert!(done.status.success() || done.status.signal() == Some(9), "{done:?}");
            kills += u64::from(!done.status.success());
            let verdict = run(folder, "verify t");
            let rows = run(folder, "scan t");
            let was_acknowledged = done.stdout.starts_with(b"version");
            day += u64::from(was_acknowledged || rows != snapshot(day));
            assert!(
                rows == snapshot(day) && verdict.starts_with(&format!("version {} is whole", day + 1)),
                "{verdict}"
            );
        }
        if kills == wanted {
            return println!("{kills} kills");
        }
    }
}

#[test]
fn twenty_commands_that_write_at_once_all_commit_and_a_backup_among_them_is_whole() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    (0..20).for_each(|key| std::fs::write(folder.join(format!("{key}.csv")), format!("k,v\n{key},1\n")).unwrap());
    let start = |key| command(folder, &format!("upsert t {key}.csv --key k")).spawn().unwrap();
    let mut writers = (0..20).map(start).collect::<Vec<_>>().into_iter();
    let first = finish(writers.next().unwrap());
    let copied = run(folder, "backup t copy");
    let version = |report: String| report.split([' ', ':']).find_map(|word| word.parse::<usize>().ok()).unwrap();
    let mut versions: Vec<_> = [first].into_iter().chain(writers.map(finish)).map(version).collect();
    versions.sort_unstable();
    assert_eq!(versions, (1..=20).collect::<Vec<_>>());
    assert_eq!(run(folder, "scan t").lines().count(), 21);
    assert_eq!(run(folder, "history copy"), run(folder, &format!("history t --version {}", version(copied))));
}

#[test]
fn table_on_a_read_only_path_can_be_read() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, chmod) = (folder.path(), |mode| Command::new("chmod").args(["-R", mode]).arg(folder.path()).status());
    std::fs::write(folder.join("in.csv"), snapshot(0)).unwrap();
    run(folder, "sync t in.csv --key k");
    run(folder, "put t k=1 v=new");
    // The build folder may be closed to the guest. Another process copies, so that no fork here holds the copy open.
    assert!(Command::new("cp").arg(env!("CARGO_BIN_EXE_lalian")).arg(folder).status().unwrap().success());
    assert!(chmod("a+rX,a-w").unwrap().success());
    let as_guest = |line: &str| {
        let mut command = Command::new(folder.join("lalian"));
        // Permissions do not hold root back.
        if std::os::unix::fs::MetadataExt::uid(&folder.metadata().unwrap()) == 0 {
            command.uid(65534).gid(65534);
        }
        let done = command.args(line.split(' ')).current_dir(folder).output().unwrap();
        String::from_utf8([done.stdout, done.stderr].concat()).unwrap()
    };
    let said = ["get t 1", "verify t", "put t k=1 v=newer"].map(as_guest);
    chmod("u+w").unwrap();
    assert_eq!(said[0], "k,v\n1,new\n");
    assert!(said[1].starts_with("version 2 is whole"), "{said:?}");
    assert!(said[2].contains("cannot lock t/LOCK: Permission denied"), "{said:?}");
}
