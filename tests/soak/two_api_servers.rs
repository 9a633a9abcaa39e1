//! Measures a limit: behind one address, one API server of two cannot reach the webhook, and the gate may be unlucky.

use proptest::collection::vec;

use crate::lab::balancer::{Balancer, address_of};
use crate::lab::seeded::{generate, seed};
use crate::lab::*;

const TRIALS: usize = 40;
const AT_ONCE: usize = 40;
const TIMEOUT: &str = "30s";
/// Each failed call takes this long, so a shorter one gives the gate more tries to be unlucky in.
const WEBHOOK_TIMEOUT_SECONDS: u32 = 2;

#[test]
fn how_often_the_gate_opens() {
    let blind = ApiServer::start(&[]);
    let mut rig = Rig::new("two-servers");
    rig.pod()
        .service()
        .hook(json!({"timeoutSeconds": WEBHOOK_TIMEOUT_SECONDS}))
        .until_called();
    let servers = [address_of(&rig.api), blind.address];
    // Each gate has a balancer of its own, so that round-robin is strict.
    let run = |turns: &[usize], stable_for: &str| {
        let balancer = Balancer::start(turns.iter().map(|turn| servers[*turn]).collect());
        let config = kubeconfig(&balancer.url, &rig.admin().token);
        rig.wait()
            .env("KUBECONFIG", config)
            .args(&["--timeout", TIMEOUT, "--stable-for", stable_for])
            .run()
    };
    run(&[0, 1], "5s").assert_proof("called");
    let _cut = Fault::cut(&[blind.network], rig.pods[0].address);
    run(&[0], "0s").assert_proof("called");
    run(&[1], "0s").assert_cause("api-server-blocked");

    println!(
        "seed {}, --timeout {TIMEOUT}, timeoutSeconds {WEBHOOK_TIMEOUT_SECONDS}",
        seed()
    );
    let round_robin = (0..TRIALS)
        .map(|trial| vec![trial % 2, 1 - trial % 2])
        .collect();
    let random = generate(0, TRIALS, vec(0..2_usize, 2000));
    for (balancing, trials) in [("round-robin", round_robin), ("random", random)] {
        for stable_for in ["0s", "5s"] {
            let gates = in_parallel(AT_ONCE, &trials, |turns| run(turns, stable_for));
            let (opened, shut): (Vec<_>, Vec<_>) =
                gates.iter().partition(|gate| gate.code == Some(0));
            println!(
                "{balancing}, --stable-for {stable_for}: {} of {TRIALS} opened",
                opened.len()
            );
            for gate in shut {
                gate.assert_cause("api-server-blocked");
            }
        }
    }
}
