//! Crashes and faults at every I/O call, and damage to every byte, on a simulated disk.
//!
//! A seed is the life of one table, as a series of processes. Each process is run once for each of its calls and each
//! kind of fault, and life then goes on from one of those runs, so that later faults strike recovery too.
//! `LALIAN_SEEDS=0..40` runs other seeds, and `LALIAN_SEEDS=7..8` replays one.
#![expect(clippy::unwrap_used, reason = "test code")]

mod damage;
mod threads;

use std::collections::BTreeSet;

use lalian_testkit::simulation::disk::{Fault, Site};
use lalian_testkit::simulation::step::{KINDS, Kind};
use lalian_testkit::simulation::world::{Session, Verdict, World};
use lalian_testkit::{MODES, seeds};

const FAULTS: [Fault; 4] = [Fault::PowerCut, Fault::Kill, Fault::Error, Fault::Full];

/// Runs `session` with a fault, and checks what follows. Returns the world as the fault left it.
/// If the process can outlive the fault, half the trials add a second one while it deals with the first.
fn trial(world: &World, session: &Session, plan: (usize, Fault), seed: u64) -> Result<World, String> {
    let mut struck = world.clone();
    let mut random = fastrand::Rng::with_seed(seed);
    struck.machine.random = random.fork();
    let mut faults = vec![plan];
    if matches!(plan.1, Fault::Error | Fault::Full) && random.bool() {
        faults.push((plan.0 + random.usize(1..12), FAULTS[random.usize(..FAULTS.len())]));
    }
    struck.run(session, &faults).map_err(|broken| format!("{faults:?}: {broken}"))?;
    let mut after = struck.clone();
    if faults.iter().all(|(_, fault)| *fault != Fault::PowerCut) && random.bool() {
        after.cut_power()?;
    }
    after.recover().map(|()| struck)
}

/// Tries each fault at each `stride`th call of `session`, and goes on from one of them or from none.
/// Returns how many it tried.
fn try_every_call(
    world: &mut World,
    session: &Session,
    stride: usize,
    random: &mut fastrand::Rng,
) -> Result<u64, String> {
    let mut next = world.clone();
    let mut trials = 0;
    next.run(session, &[]).map_err(|fault| format!("{session:?}: {fault}"))?;
    let plans: Vec<_> =
        FAULTS.into_iter().flat_map(|fault| (0..next.machine.calls).map(move |call| (call, fault))).collect();
    let chosen = random.usize(..2 * plans.len());
    for (number, &plan) in plans.iter().enumerate().skip(chosen % stride).step_by(stride) {
        let struck =
            trial(world, session, plan, random.u64(..)).map_err(|fault| format!("{session:?}, {plan:?}: {fault}"))?;
        next = if number == chosen { struck } else { next };
        trials += 1;
    }
    *world = next;
    world.add_stranger();
    Ok(trials)
}

fn live(seed: u64, sessions: usize, stride: usize) -> Result<u64, String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut trials = 0;
    let mut world = World::new(seed, MODES[seed as usize % 3], seed % 2 == 1);
    // Each kind of step comes once before any comes again.
    let mut kinds = KINDS;
    random.shuffle(&mut kinds);
    for kinds in kinds.chunks(2).cycle().take(sessions) {
        let steps = kinds.iter().map(|&kind| (kind, random.u64(1..))).collect();
        let session =
            Session { steps, is_durable: random.u8(..3) > 0, closes: random.u8(..3) > 0, spills: random.u8(..4) == 0 };
        trials += try_every_call(&mut world, &session, stride, &mut random)?;
    }
    Ok(trials)
}

#[test]
fn no_crash_or_fault_loses_an_acknowledged_commit() {
    let is_long = std::env::var_os("LALIAN_SEEDS").is_some();
    let mut trials = 0;
    for seed in seeds(0..6) {
        let lived = if is_long { live(seed, 12, 1) } else { live(seed, 9, 11) };
        trials += lived.unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        println!("seed {seed}: {trials} crashes and faults so far");
    }
}

/// One process of each kind that has syncs of its own, and the world that it starts in.
fn sessions_with_every_sync() -> Vec<(World, Session)> {
    use Kind::*;
    let session = |kinds: &[Kind], is_durable, closes| Session {
        steps: kinds.iter().map(|&kind| (kind, 1)).collect(),
        is_durable,
        closes,
        spills: false,
    };
    let mut world = World::new(0, MODES[0], false);
    let mut all = Vec::new();
    for session in [
        Session { spills: true, ..session(&[], true, true) },
        session(&[Sync, SmallUpsert], true, true),
        session(&[SmallUpsert], false, true),
        session(&[SmallUpsert, MakeDurable], false, false),
        session(&[SmallUpsert, Purge], true, true),
        session(&[Backup], true, true),
    ] {
        all.push((world.clone(), session.clone()));
        world.run(&session, &[]).unwrap();
    }
    all
}

/// Kills `session` at each call, and then cuts the power at once, or at some call of the next process.
fn crash_twice(world: &World, session: &Session, seed: u64) -> Verdict {
    let mut whole = world.clone();
    let mut random = fastrand::Rng::with_seed(seed);
    whole.run(session, &[])?;
    let next = Session { steps: vec![(Kind::SmallUpsert, 9)], is_durable: true, closes: true, spills: false };
    for call in (0..=whole.machine.calls).rev() {
        let mut struck = world.clone();
        struck.machine.random = random.fork();
        struck.run(session, &[(call, Fault::Kill)])?;
        struck.clone().cut_power()?;
        struck.run(&next, &[(random.usize(5..20), Fault::PowerCut)])?;
    }
    Ok(())
}

#[test]
fn every_sync_is_needed() {
    let sessions = sessions_with_every_sync();
    let syncs_of = |(world, session): &(World, Session)| {
        let mut world = world.clone();
        world.machine.syncs.clear();
        world.run(session, &[]).unwrap();
        world.machine.syncs
    };
    let sites: BTreeSet<Site> = sessions.iter().flat_map(syncs_of).collect();
    sessions.iter().for_each(|(world, session)| crash_twice(world, session, 0).unwrap());
    for site in sites {
        let mut own = (0..40)
            .flat_map(|seed| sessions.iter().filter(|own| syncs_of(own).contains(site)).zip(std::iter::repeat(seed)));
        let fault = own.find_map(|((world, session), seed)| {
            let mut world = world.clone();
            world.machine.ignored_sync = Some(site);
            crash_twice(&world, session, seed).err()
        });
        println!("without {site}: {}", fault.unwrap_or_else(|| panic!("nothing is lost without the sync at {site}")));
    }
}
