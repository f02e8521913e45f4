//! A store of settings that knows who changed what, and when: `cargo run --example settings`.

use lalian::store::Batch;
use lalian::{ErrorKind, Options, Store, TableSpec, WriteOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let store: Store = Options::new().create(folder.path().join("settings"), &TableSpec::text_store())?.try_into()?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();

    let by = |who: &str| WriteOptions::new().meta("who", who);
    let first = store
        .write(Batch::new().put("ui/theme", "light").put("ui/font", "serif").put("visits", "0"), &by("installer"))?;
    store.write(Batch::new().put("ui/theme", "dark"), &by("night mode"))?;

    // A transaction runs again if another commit changed what it read.
    loop {
        let mut transaction = store.transaction()?;
        let visits: u64 = text(&transaction.get("visits")?.unwrap_or_default()).parse()?;
        transaction.put("visits", (visits + 1).to_string());
        match transaction.commit() {
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            outcome => break outcome.map(drop)?,
        }
    }

    for (when, snapshot) in [("now", store.snapshot()?), ("at first", store.snapshot()?.at_version(first.version())?)] {
        for entry in snapshot.prefix("ui/") {
            let (key, value) = entry?;
            println!("{when}: {} = {}", text(&key), text(&value));
        }
    }
    for revision in store.history("ui/theme")? {
        println!(
            "version {} set the theme to {}: {:?}",
            revision.commit.version(),
            text(&revision.value),
            revision.commit.meta()
        );
    }
    for changes in store.watch(first.version())?.take(2) {
        let changes = changes?;
        println!("version {} changed {} key", changes.commit.version(), changes.changes.len());
    }
    Ok(store.close()?)
}
