use super::NightContext;
use super::checkout::device::Device;
use anyhow::Result;
pub struct VerifyOptions {
    pub night: Option<u64>,
    pub runs: usize,
    pub each: bool,
    pub deadline: Option<std::time::Instant>,
}
pub fn devices(_: NightContext<'_>, _: &[String]) -> Result<Vec<Device>> {
    Ok(vec![])
}
pub fn run(_: NightContext<'_>, _: &[Device], _: &VerifyOptions) -> Result<()> {
    Ok(())
}
impl crate::memory::Memory {
    pub fn steer(&mut self, _: u64, _: &[String], _: &[String]) -> Result<()> {
        Ok(())
    }
}
impl crate::record::Night {
    pub fn allows(&self, _: &str) -> bool {
        true
    }
}
