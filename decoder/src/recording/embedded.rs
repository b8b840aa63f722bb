//! `FUNCNAME`: the names and lines that a file needs of one module, as JSON.

use serde::{Deserialize, Serialize};

use crate::symbols::CallSite;

#[derive(Default, Serialize, Deserialize)]
pub struct EmbeddedModule {
    pub path: String,
    /// In hex. Empty if the module has none.
    pub build_id: String,
    pub functions: Vec<EmbeddedFunction>,
    /// By the file offset of a return address that was on a stack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub call_sites: Vec<(u64, CallSite)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EmbeddedFunction {
    pub name: String,
    /// As the symbol table has it.
    pub address: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<(String, u32)>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub thunk: bool,
    /// Its name is only its address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unnamed: bool,
    /// The offsets in the module's file of the addresses that the events have.
    pub offsets: Vec<u64>,
}
