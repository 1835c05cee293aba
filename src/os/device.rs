//! The cards of this machine: the kind that a child will get, and the one name of each.

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::process::{self, keeper};
use super::toolchain::find_program;
use crate::support::cancel::Cancel;
use crate::support::error::misuse;

/// The kind of the cards that `use_cards` has named.
static NAMED_KIND: OnceLock<String> = OnceLock::new();

pub fn kind() -> &'static str {
    static KIND: LazyLock<String> =
        LazyLock::new(|| kind_of(std::env::var("CUDA_VISIBLE_DEVICES").ok()));
    NAMED_KIND.get().unwrap_or_else(|| &KIND)
}

/// Makes `kind` answer for these cards, which must be alike. Names that `are_labels`, as for jobs
/// that Slurm gives their cards, leave it as it is.
pub fn use_cards(names: &[String], are_labels: bool) -> Result<()> {
    ensure_alike(names, are_labels)?;
    if let Some(name) = names.first().filter(|_| !are_labels) {
        NAMED_KIND.get_or_init(|| kind_of(Some(name.clone())));
    }
    Ok(())
}

/// Fails unless the names are those of different cards of one kind, whose results compare.
fn ensure_alike(names: &[String], are_labels: bool) -> Result<()> {
    let way_out = "name each card once, as in `--devices 0,1`";
    let card = |name: &String| if are_labels { name.clone() } else { identity(name) };
    for (index, name) in names.iter().enumerate() {
        ensure!(!name.trim().is_empty(), misuse("a device has no name", way_out));
        if names[..index].iter().any(|earlier| card(earlier) == card(name)) {
            bail!(misuse(format!("the device {name} is listed twice"), way_out));
        }
        let kinds = (!are_labels).then(|| [&names[0], name].map(|own| kind_of(Some(own.clone()))));
        if let Some([first, own]) = kinds.filter(|[first, own]| first != own) {
            bail!(misuse(
                format!(
                    "results of unlike devices do not compare: {} is {first}, and {name} is {own}",
                    names[0]
                ),
                "name cards of one kind; on a machine with several kinds, set \
                 CUDA_DEVICE_ORDER=PCI_BUS_ID, which numbers them as nvidia-smi does",
            ));
        }
    }
    Ok(())
}

/// nvidia-smi's line for each card: its index, UUID and name.
fn listing() -> Option<&'static str> {
    static LISTING: LazyLock<Option<String>> = LazyLock::new(|| {
        let mut command = keeper::command(find_program("nvidia-smi")?, None);
        command.args(["--query-gpu=index,uuid,name", "--format=csv,noheader"]);
        let finished =
            process::run(command, Duration::from_secs(30).into(), &Cancel::default()).ok()?;
        finished.succeeded().then_some(finished.stdout)
    });
    LISTING.as_deref()
}

/// The name that every process on this machine has for the card that it would select by `name`.
pub fn identity(name: &str) -> String {
    let name = name.strip_prefix("cuda:").unwrap_or(name);
    let index = name.parse::<usize>().ok();
    // AMD's runtime numbers the cards that its lower layer shows it.
    let shown = std::env::var("ROCR_VISIBLE_DEVICES").ok();
    let below = shown.zip(index).and_then(|(list, index)| {
        list.split(',').nth(index).map(|name| name.trim().replace('/', "-"))
    });
    let name = below.or(index.map(|index| index.to_string())).unwrap_or(name.to_owned());
    listing().and_then(|listing| uuid_of(listing, &name)).unwrap_or_else(|| {
        // Two Slurm jobs on one node may each call another card 0.
        let among = super::slurm::own_gpus().map(|gpus| format!("-of-{gpus}"));
        name + &among.unwrap_or_default()
    })
}

fn fields(line: &str) -> Option<[&str; 3]> {
    Vec::from_iter(line.splitn(3, ", ")).try_into().ok()
}

fn uuid_of(listing: &str, wanted: &str) -> Option<String> {
    listing.lines().find_map(|line| {
        let [index, uuid, _] = fields(line)?;
        is_named(index, uuid, wanted).then(|| uuid.to_owned())
    })
}

/// Whether `wanted` names a card. CUDA takes a card's index, or any start of its UUID.
fn is_named(index: &str, uuid: &str, wanted: &str) -> bool {
    let starts_uuid = uuid.to_lowercase().starts_with(&wanted.to_lowercase());
    wanted == index || (wanted.starts_with("GPU-") && starts_uuid)
}

/// The kind that a child gets with this value of `CUDA_VISIBLE_DEVICES`.
fn kind_of(visible: Option<String>) -> String {
    let in_bus_order = std::env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID");
    let gpus = listing().and_then(|listing| match (visible_gpus(listing, None), &visible) {
        // CUDA numbers unlike cards by their speed, and nvidia-smi by their place on the bus.
        (Some(all), Some(list))
            if all.contains(" + ") && !in_bus_order && list.starts_with(char::is_numeric) =>
        {
            Some(format!("card {list} of {all}"))
        }
        _ => visible_gpus(listing, visible.as_deref()),
    });
    gpus.unwrap_or_else(super::machine::cpu_name)
}

/// The visible cards' names, each once, so that two cards of one kind share a baseline.
fn visible_gpus(listing: &str, visible: Option<&str>) -> Option<String> {
    let name_if_visible = |line: &str| {
        let Some([index, uuid, name]) = fields(line) else {
            return Some(line.trim().to_owned());
        };
        let names_it = |wanted: &str| is_named(index, uuid, wanted) || wanted.starts_with("MIG-");
        visible
            .is_none_or(|list| list.split(',').map(str::trim).any(names_it))
            .then(|| name.trim().to_owned())
    };
    let names: std::collections::BTreeSet<String> =
        listing.lines().filter_map(name_if_visible).collect();
    (!names.is_empty()).then(|| Vec::from_iter(names).join(" + "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_visible_cards_count() {
        let listing =
            "0, GPU-aa11, NVIDIA H100\n1, GPU-bb22, NVIDIA H100\n2, GPU-cc33, NVIDIA L4\n";
        let kind = |visible| visible_gpus(listing, visible);
        assert_eq!(kind(Some("0")), kind(Some("1")));
        assert_eq!(kind(Some("GPU-cc")).unwrap(), "NVIDIA L4");
        assert_eq!(kind(None).unwrap(), "NVIDIA H100 + NVIDIA L4");
        assert_eq!(kind(Some("")), None);
    }
}
