//! The archive that the node runs.

use std::io::Read;

use flate2::Compression;
use flate2::read::GzEncoder;

#[test]
fn is_under_five_megabytes_gzipped() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/dist/webhook-await.tar");
    let archive = std::fs::File::open(path).unwrap();
    let mut gzipped = Vec::new();
    GzEncoder::new(archive, Compression::default())
        .read_to_end(&mut gzipped)
        .unwrap();
    assert!(gzipped.len() < 5_000_000, "{} bytes", gzipped.len());
}
