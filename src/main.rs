//! The `webhook-await` program.

use anyhow::Context;

fn main() -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start")?;
    let status = runtime
        .block_on(webhook_await::cli::run())
        .context("cannot use the process's signals or output")?;
    // Dropping the runtime would wait for any blocking call that hangs, such as a credential plugin.
    std::process::exit(status.into())
}
