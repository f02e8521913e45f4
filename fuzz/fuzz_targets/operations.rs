//! Any series of processes, steps and faults, against the model of the simulation.
#![no_main]

use lalian_testkit::MODES;
use lalian_testkit::simulation::disk::Fault;
use lalian_testkit::simulation::step::KINDS;
use lalian_testkit::simulation::world::{Session, World};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&seed, sessions)) = input.split_first() else { return };
    let mut world = World::new(seed.into(), MODES[usize::from(seed % 3)], seed % 2 == 1);
    let mut count = 0;
    for [flags, call, steps @ ..] in sessions.as_chunks::<8>().0.iter().take(6) {
        let steps = steps.as_chunks().0.iter().map(|&[kind, details]| {
            // No two backups may share a path, which their seed names.
            count += 256;
            (KINDS[usize::from(kind) % KINDS.len()], count + u64::from(details))
        });
        let session = Session {
            steps: steps.collect(),
            is_durable: flags & 1 == 0,
            closes: flags & 2 == 0,
            spills: flags & 4 != 0,
        };
        let fault = [Fault::PowerCut, Fault::Kill, Fault::Error, Fault::Full][usize::from(flags / 8 % 4)];
        world.run(&session, &[(usize::from(*call), fault)]).unwrap();
    }
    world.recover().unwrap();
});
