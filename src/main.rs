//! The `webhook-await` program.

fn main() {
    std::process::exit(webhook_await::cli::run().into())
}
