use super::NightContext;
use super::checkout::device::Device;
use crate::memory::Memory;
use anyhow::Result;
pub fn prepare(cx: NightContext<'_>, _: &Memory, names: &[String]) -> Result<Vec<Device>> {
    names
        .iter()
        .enumerate()
        .map(|(i, n)| Device::with_checkout(cx.checkout, Some(n.clone()), i))
        .collect()
}
