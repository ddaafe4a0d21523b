//! The server's models: the one that `--model` names, and those in the store.

use std::time::{Instant, UNIX_EPOCH};

use calla_server::{Listed, Loaded, ModelError, Models};
use calla_store::{FLAGSHIP, Installed, KNOWN, Origin, Progress, Store, StoreError};
use serde_json::Value;

use crate::{
    flags::ModelFlags,
    load::Prepared,
    plan::{DoesNotFit, Workload},
    terminal::printable,
};

/// The flagship's `model_type`.
const FLAGSHIP_FAMILY: &str = "qwen3_5_moe";

pub struct InstalledModels {
    store: Store,
    chosen: Option<Installed>,
    flags: ModelFlags,
    workload: Workload,
    temperature: Option<f32>,
}

impl InstalledModels {
    pub fn new(
        chosen: Option<Installed>,
        flags: ModelFlags,
        workload: Workload,
        temperature: Option<f32>,
    ) -> anyhow::Result<Self> {
        Ok(Self { store: Store::from_environment()?, chosen, flags, workload, temperature })
    }

    /// The chosen model, then those with a short name, best first, then the rest.
    fn installed(&self) -> Result<Vec<Installed>, ModelError> {
        let mut models = self.store.list().map_err(store_error)?;
        models.retain(|model| Some(model) != self.chosen.as_ref());
        models
            .sort_by_key(|model| KNOWN.iter().position(|known| known.repository == model.name).unwrap_or(KNOWN.len()));
        Ok(self.chosen.iter().cloned().chain(models).collect())
    }

    fn describe(&self, model: Installed) -> Listed {
        let path = model.folder.join("config.json");
        // A damaged config is reported when the model is loaded.
        let config = calla_model::read_text(&path).ok().and_then(|text| serde_json::from_str(&text).ok());
        let config: Value = config.unwrap_or_default();
        let family = config["model_type"].as_str().unwrap_or("unknown").to_owned();
        let trained = config.get("text_config").unwrap_or(&config)["max_position_embeddings"].as_u64();

        let short = KNOWN.iter().find(|known| known.repository == model.name).map(|known| known.short);
        let without_owner = model.name.split_once('/').map(|(_, name)| name);
        let as_typed = self.flags.model.as_deref().filter(|_| Some(&model) == self.chosen.as_ref());
        // Lily's clients always send this name, whatever the folder is called.
        let lily = (model.origin == Origin::Folder && family.starts_with(FLAGSHIP_FAMILY)).then_some(FLAGSHIP.short);
        Listed {
            aliases: [short, without_owner, as_typed, lily].into_iter().flatten().map(Into::into).collect(),
            modified: path.metadata().and_then(|file| file.modified()).unwrap_or(UNIX_EPOCH),
            context: self.flags.max_seq.map(Into::into).or(trained.map(|tokens| tokens as usize)),
            name: model.name,
            folder: model.folder,
            bytes: model.bytes,
            family,
        }
    }
}

impl Models for InstalledModels {
    fn list(&self) -> Result<Vec<Listed>, ModelError> {
        Ok(self.installed()?.into_iter().map(|model| self.describe(model)).collect())
    }

    fn load(&self, model: &Listed) -> Result<Loaded, ModelError> {
        let started = Instant::now();
        let installed = self.installed()?.into_iter().find(|installed| installed.folder == model.folder);
        let installed = installed.ok_or_else(|| ModelError::Refused(format!("{} has been removed", model.name)))?;
        let loaded =
            Prepared::open(&installed, &self.flags, self.workload).and_then(Prepared::load).map_err(|error| {
                let message = printable(&format!("{error:#}"));
                if error.is::<DoesNotFit>() { ModelError::Refused(message) } else { ModelError::Failed(message) }
            })?;
        let crate::load::Loaded { engine, chat, mut sampling } = loaded;
        sampling.temperature = self.temperature.unwrap_or(sampling.temperature);
        let (name, seconds) = (printable(&model.name), started.elapsed().as_secs_f32());
        tracing::info!("{name} is ready after {seconds:.1} s, with a context of {} tokens", engine.context());
        Ok(Loaded { engine, chat: chat.into(), sampling })
    }

    fn pull(&self, name: &str, progress: &mut dyn FnMut(u64, u64)) -> Result<(), ModelError> {
        let mut latest = (0, 0);
        let pulled = self.store.pull(name, &mut |step| {
            if let Progress::Checking { done, total } | Progress::Downloading { done, total } = step {
                latest = (done, total);
            }
            progress(latest.0, latest.1);
        });
        pulled.map(drop).map_err(store_error)
    }
}

/// Clients are told only what is known to hold no path.
fn store_error(error: StoreError) -> ModelError {
    use StoreError::{Ambiguous, CannotRun, DiskFull, LacksFile, Offline, Refused, UnknownName};
    match &error {
        UnknownName { .. } | Ambiguous { .. } | Offline { .. } | Refused { .. } | LacksFile { .. } => {
            ModelError::Refused(error.to_string())
        }
        CannotRun { name, .. } => ModelError::Refused(format!("calla cannot run {name}; `calla pull {name}` says why")),
        DiskFull { name, needed, free, .. } => {
            ModelError::Refused(format!("{name} needs {needed} more disk, but {free} is free"))
        }
        _ => ModelError::Failed(printable(&error.to_string())),
    }
}
