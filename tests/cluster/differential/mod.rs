//! The gate's verdict beside the real API server's, over tables of certificates, bundles and answers.
//!
//! The gate runs as an account that can only read, so its own verifier decides. Where the design lets it be
//! inconclusive, it runs again as one that can dry-run, and must then agree.

mod answers;
mod bundles;
mod chains;
mod handshakes;

use crate::lab::*;

#[derive(Clone, Copy)]
enum Expected {
    Works,
    /// With one of these causes, separated by `|`.
    Fails(&'static str),
    /// It fails with this cause from this minor version on, and the gate may refuse it on older ones too.
    FailsFrom(u32, &'static str),
    /// It works, but not in a way that the gate can check for itself.
    WorksUnseen,
    /// It fails, in a way that the gate cannot tell from `WorksUnseen` for itself.
    FailsUnseen,
}

/// Adds a pod or more to the rig, and returns the changes to its webhook's entry.
type Build = Box<dyn Fn(&mut Rig) -> Value + Sync>;

struct Row {
    name: &'static str,
    expected: Expected,
    collection: &'static str,
    build: Build,
}

fn row(
    name: &'static str,
    expected: Expected,
    build: impl Fn(&mut Rig) -> Value + Sync + 'static,
) -> Row {
    Row {
        name,
        expected,
        collection: VALIDATING,
        build: Box::new(build),
    }
}

/// A row about one pod's server, under a good configuration whose bundle is the rig's CA as `build` leaves it.
fn served(
    name: &'static str,
    expected: Expected,
    build: impl Fn(&mut Rig) -> Serve + Sync + 'static,
) -> Row {
    row(name, expected, move |rig| {
        let serve = build(rig);
        rig.pod_with(serve);
        json!({})
    })
}

enum Outcome {
    Agrees,
    /// Inconclusive as a reader, and right with a dry run.
    Inconclusive,
}

/// The error of the API server's call, if it has one.
fn api_server_error(rig: &Rig) -> Option<String> {
    let mut error = None;
    eventually("the API server uses the configuration", || {
        let before = rig.requests().len();
        let message = rig.ask().message();
        error = message
            .contains("Internal error occurred")
            .then_some(message);
        error.is_some() || rig.requests().len() > before
    });
    error
}

fn compare(row: &Row) -> Result<Outcome, String> {
    let mut rig = Rig::new("row");
    let changes = (row.build)(&mut rig);
    let entry = rig.entry("hook").with(changes);
    rig.service().hooks(row.collection, &[entry]);
    let error = api_server_error(&rig);
    let expected = match row.expected {
        Expected::FailsFrom(version, cause) if rig.cluster.minor_version() >= version => {
            Expected::Fails(cause)
        }
        Expected::FailsFrom(..) if error.is_some() => Expected::FailsUnseen,
        Expected::FailsFrom(..) => Expected::WorksUnseen,
        other => other,
    };
    let works = error.is_none();
    if works != matches!(expected, Expected::Works | Expected::WorksUnseen) {
        return Err(format!(
            "the table is wrong: the API server's error is {error:?}"
        ));
    }
    let agrees =
        |gate: &Finished| gate.code == Some(i32::from(!works)) && gate.report["ready"] == works;
    let differs = |who: &str, gate: &Finished| {
        Err(format!(
            "the API server's error is {error:?}; as {who}: {gate}"
        ))
    };
    let reader = rig.check().account(&rig.reader(&[])).run();
    match expected {
        Expected::Works if agrees(&reader) && reader.each("proof") == ["direct"] => {
            Ok(Outcome::Agrees)
        }
        Expected::Fails(causes)
            if agrees(&reader) && causes.split('|').any(|c| reader.each("cause") == [c]) =>
        {
            Ok(Outcome::Agrees)
        }
        Expected::WorksUnseen | Expected::FailsUnseen
            if agrees(&reader) || reader.code == Some(1) =>
        {
            match rig.check().run() {
                admin if !agrees(&admin) => differs("an administrator", &admin),
                _ if agrees(&reader) => Ok(Outcome::Agrees),
                _ => Ok(Outcome::Inconclusive),
            }
        }
        _ => differs("a reader", &reader),
    }
}

fn assert_agreement(table: &str, rows: &[Row]) {
    let outcomes = in_parallel(2, rows, compare);
    let (mut inconclusive, mut wrong) = (Vec::new(), Vec::new());
    for (row, outcome) in rows.iter().zip(outcomes) {
        match outcome {
            Ok(Outcome::Agrees) => {}
            Ok(Outcome::Inconclusive) => inconclusive.push(row.name),
            Err(difference) => wrong.push(format!("{}: {difference}", row.name)),
        }
    }
    let agreed = rows.len() - inconclusive.len() - wrong.len();
    println!(
        "{table}: {agreed} of {} rows agree; {} need a dry run: {inconclusive:?}",
        rows.len(),
        inconclusive.len()
    );
    assert!(
        wrong.is_empty(),
        "{} rows differ:\n\n{}",
        wrong.len(),
        wrong.join("\n\n")
    );
}
