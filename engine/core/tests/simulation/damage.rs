//! Damage to the files of a table that was closed cleanly.

use std::path::Path;

use lalian_testkit::simulation::step::Kind::*;
use lalian_testkit::simulation::world::{Session, TABLE, World, look};
use lalian_testkit::{MODES, seeds};

#[test]
fn damage_gives_the_right_answers_or_an_error_that_names_the_file() {
    let (stride, mut trials) = (if std::env::var_os("LALIAN_SEEDS").is_some() { 1 } else { 61 }, 0);
    for seed in seeds(0..3).take(6) {
        let (mut world, mut random) =
            (World::new(seed, MODES[seed as usize % 3], seed % 2 == 1), fastrand::Rng::with_seed(seed));
        // Segments, marks in the manifest and in the log, a commit list, and rows that are only in the log.
        let steps = [Sync, LargeUpsert, Purge, LargeUpsert, SmallUpsert, Delete].into_iter().zip(1..).collect();
        world.run(&Session { steps, is_durable: true, closes: true, spills: false }, None).unwrap();
        let whole = look(&world.machine, TABLE, true).unwrap();
        for (path, bytes) in world.machine.files() {
            let mut check = |damaged: Option<Vec<u8>>, how: String| {
                // Nothing depends on the lock, the seal, or the zeros after the log's end.
                let may_not_matter = ["LOCK", "SEAL", ".wal"].iter().any(|end| path.to_str().unwrap().ends_with(end));
                let mut machine = world.machine.clone();
                machine.replace(path, damaged);
                for verifies in [false, true] {
                    match look(&machine, TABLE, verifies) {
                        Ok(found) => {
                            assert!(found == whole && (may_not_matter || !verifies), "{path:?} {how}: {found:?}")
                        }
                        Err(error) => assert!(names(&error, path), "{path:?} {how}: {error}"),
                    }
                }
                trials += 1;
            };
            check(None, "removed".into());
            for at in (0..bytes.len()).step_by(stride).chain(bytes.len().checked_sub(1)) {
                let mut flipped = bytes.to_vec();
                flipped[at] ^= random.u8(1..);
                check(Some(flipped), format!("flipped at {at}"));
                check(Some(bytes[..at].to_vec()), format!("cut at {at}"));
            }
        }
    }
    println!("{trials} damaged files");
}

fn names(error: &lalian::Error, path: &Path) -> bool {
    error.to_string().contains(path.to_str().unwrap())
}
