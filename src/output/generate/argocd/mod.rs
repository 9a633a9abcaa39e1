//! A bundle for Argo CD: the same objects in sync waves, with a gate Job between the waves.

mod gates;
#[cfg(test)]
mod tests;
mod waves;

use serde_json::{Value, json};

pub use self::gates::Settings;
use self::waves::Waves;
use super::job::set_wave;
use crate::bundle::{ClusterFacts, Installer, Selection, plan};
use crate::k8s::request::Manifest;
use crate::k8s::{Error, to_yaml};

/// Marks what is added to the bundle, so that planning the output again replaces it.
const ADDED: &str = "webhook-await/planned";
const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const SKIP_DRY_RUN: &str = "SkipDryRunOnMissingResource=true";

pub struct Rendered {
    pub yaml: String,
    pub warnings: Vec<String>,
}

pub fn render(
    mut manifests: Vec<Manifest>,
    facts: &ClusterFacts,
    selection: &Selection,
    settings: &Settings,
) -> Result<Rendered, Error> {
    manifests.retain(|manifest| !manifest.labels.contains_key(ADDED));
    let plan = plan(manifests, facts, selection, Installer::ArgoCd)?;
    let waves = Waves::of(&plan)?;
    let first_wave = waves.objects.iter().flatten().min().copied();
    let planned = plan
        .bundle
        .objects
        .iter()
        .zip(&waves.objects)
        .map(|(object, wave)| {
            let mut value = object.manifest.raw.value();
            wave.inspect(|wave| set_wave(&mut value, *wave));
            // Argo CD tries every object before the first wave, and an earlier wave may be what makes its kind.
            if object.has_guessed_resource() && *wave > first_wave {
                skip_dry_run(&mut value);
            }
            value
        });
    let added = gates::objects(&plan, &waves, settings)
        .into_iter()
        .map(|mut object| {
            object["metadata"]["labels"][ADDED] = json!("true");
            object
        });
    let yaml = to_yaml::documents(planned.chain(added));
    let warnings = [
        plan.warnings.clone(),
        plan.guessed_bypasses(|_| true),
        waves.warnings,
    ]
    .concat();
    Ok(Rendered { yaml, warnings })
}

fn skip_dry_run(object: &mut Value) {
    let given = object["metadata"]["annotations"][SYNC_OPTIONS]
        .as_str()
        .unwrap_or_default();
    if !given.contains("SkipDryRunOnMissingResource") {
        let options = format!("{given},{SKIP_DRY_RUN}");
        let annotations = json!({SYNC_OPTIONS: options.trim_start_matches(',')});
        json_patch::merge(object, &json!({"metadata": {"annotations": annotations}}));
    }
}
