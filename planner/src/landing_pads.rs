//! Reading the table of call sites in an LSDA, the data for exceptions that C++ and Rust share.

#![expect(non_upper_case_globals, reason = "the constants have the names that DWARF gives them")]

use gimli::{
    DW_EH_PE_absptr, DW_EH_PE_omit, DW_EH_PE_pcrel, DW_EH_PE_sdata4, DW_EH_PE_sdata8,
    DW_EH_PE_udata4, DW_EH_PE_udata8, DW_EH_PE_uleb128, DwEhPe, LittleEndian, Reader,
};

use crate::module::Module;
use crate::parts::Bytes;

/// The landing pads of the code that begins at `start`. `None` if the LSDA cannot be read.
pub fn read(module: &Module, lsda: u64, start: u32) -> Option<Vec<u32>> {
    let bytes = &mut Bytes::new(module.bytes_from(lsda.try_into().ok()?), LittleEndian);
    let base = match DwEhPe(bytes.read_u8().ok()?) {
        DW_EH_PE_omit => start.into(),
        encoding if encoding.application() == DW_EH_PE_pcrel => {
            (lsda + 1).wrapping_add(read_number(bytes, encoding)?)
        }
        encoding => read_number(bytes, encoding)?,
    };
    let has_types = DwEhPe(bytes.read_u8().ok()?) != DW_EH_PE_omit;
    if has_types {
        bytes.skip_leb128().ok()?;
    }
    let encoding = DwEhPe(bytes.read_u8().ok()?);
    let length = bytes.read_uleb128().ok()?;
    let call_sites = &mut bytes.split(length.try_into().ok()?).ok()?;
    let mut pads = Vec::new();
    while !call_sites.is_empty() {
        let [_start, _length, pad] = [(); 3].map(|()| read_number(call_sites, encoding));
        call_sites.skip_leb128().ok()?;
        if pad? != 0 {
            pads.extend(module.in_code(base.wrapping_add(pad?)));
        }
    }
    Some(pads)
}

fn read_number(bytes: &mut Bytes, encoding: DwEhPe) -> Option<u64> {
    match encoding.format() {
        DW_EH_PE_uleb128 => bytes.read_uleb128().ok(),
        DW_EH_PE_udata4 => bytes.read_u32().ok().map(u64::from),
        DW_EH_PE_sdata4 => bytes.read_i32().ok().map(|number| i64::from(number) as u64),
        DW_EH_PE_absptr | DW_EH_PE_udata8 | DW_EH_PE_sdata8 => bytes.read_u64().ok(),
        _ => None,
    }
}
