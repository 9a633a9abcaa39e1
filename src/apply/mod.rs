//! Applies a bundle in its planned order, each object once its webhooks work.
