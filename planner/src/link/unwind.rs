//! The stubs' unwind information.
//!
//! Each instruction of a stub is described as a signal frame that interrupted the original
//! instruction. So the module's own unwind information and exception tables apply from there on.

use gimli::{
    DW_CFA_advance_loc, DW_CFA_def_cfa, DW_CFA_def_cfa_offset, DW_CFA_nop, DW_CFA_val_expression,
    DW_CFA_val_offset, DW_EH_PE_datarel, DW_EH_PE_pcrel, DW_EH_PE_sdata4, DW_EH_PE_udata4,
    DW_OP_const8u, X86_64,
};

use super::Linked;
use super::layout::{CODE, Layout};
use crate::plan::Row;

const RSP: u8 = X86_64::RSP.0 as u8;
const RETURN_ADDRESS: u8 = X86_64::RA.0 as u8;
const RELATIVE_I32: u8 = DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0;
/// Unwinders tell frames apart by their CFA, so it is put a word above the original `rsp`.
const CFA_OFFSET: u8 = 8;

#[rustfmt::skip]
const CIE: [u8; 24] = [
    20, 0, 0, 0,            // The length of the rest.
    0, 0, 0, 0,             // This is a CIE,
    1,                      // of version 1,
    b'z', b'R', b'S', 0,    // for signal frames.
    1,                      // Code offsets count bytes,
    0x78,                   // and data offsets count words downwards.
    RETURN_ADDRESS,
    1, RELATIVE_I32,        // How FDEs give their addresses.
    DW_CFA_def_cfa.0, RSP, CFA_OFFSET,
    DW_CFA_val_offset.0, RSP, 1,
];
/// Four words, and an empty augmentation.
const FDE_HEADER_BYTES: usize = 17;
const INDEX_HEADER: [u8; 4] =
    [1, RELATIVE_I32, DW_EH_PE_udata4.0, DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0];

/// The size of `.eh_frame_hdr`.
pub fn index_size(functions: usize) -> usize {
    INDEX_HEADER.len() + (1 + functions) * size_of::<[i32; 2]>()
}

/// The size of `.eh_frame`, which ends with a length of zero.
pub fn section_size(fde_bytes: u32) -> usize {
    CIE.len() + fde_bytes as usize + size_of::<u32>()
}

/// The size of the FDE for one function's stubs.
pub fn fde_size(rows: &[Row]) -> usize {
    let mut size = FDE_HEADER_BYTES;
    describe(rows, 0, |bytes| size += bytes.len());
    size.next_multiple_of(size_of::<u32>())
}

/// Passes on the call frame instructions for some rows.
fn describe(rows: &[Row], module_bias: u64, mut write: impl FnMut(&[u8])) {
    let mut previous = Row { origin: u32::MAX, length: 0, stack_bytes: 0 };
    for &row in rows {
        write(&[DW_CFA_advance_loc.0 | previous.length]);
        if row.stack_bytes != previous.stack_bytes {
            // The offset is in LEB128, where a byte of 128 or more is followed by its top bit.
            match row.stack_bytes + CFA_OFFSET {
                offset @ ..0x80 => write(&[DW_CFA_def_cfa_offset.0, offset]),
                offset => write(&[DW_CFA_def_cfa_offset.0, offset, 1]),
            }
        }
        if row.origin != previous.origin {
            write(&[DW_CFA_val_expression.0, RETURN_ADDRESS, 9, DW_OP_const8u.0]);
            write(&module_bias.wrapping_add(row.origin.into()).to_le_bytes());
        }
        previous = row;
    }
}

impl Linked<'_> {
    pub(super) fn write_unwind_info(&mut self) {
        const { assert!(DW_CFA_nop.0 == 0, "the image's zeros must do as padding") };
        let plan = self.plan;
        let Layout { eh_frame_hdr, eh_frame, .. } = self.layout;
        let between = |from: usize, to: usize| to as i32 - from as i32;

        let mut index = self.write(eh_frame_hdr, &INDEX_HEADER);
        index = self.write(index, &[between(index, eh_frame), plan.functions.len() as i32]);
        let mut fde = self.write(eh_frame, &CIE);
        for function in &plan.functions {
            let code = CODE + function.code.start as usize;
            index = self.write(index, &[between(eh_frame_hdr, code), between(eh_frame_hdr, fde)]);

            let mut end = fde + FDE_HEADER_BYTES;
            describe(function.rows.of(&plan.rows), self.placement.module_bias, |bytes| {
                end = self.write(end, bytes);
            });
            end = end.next_multiple_of(size_of::<u32>());
            let length = between(fde + 4, end);
            let back_to_cie = between(eh_frame, fde + 4);
            self.write(
                fde,
                &[length, back_to_cie, between(fde + 8, code), function.code.len() as i32],
            );
            fde = end;
        }
    }
}
