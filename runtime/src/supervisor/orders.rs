//! Asking the supervisor how to patch a module. See [`funtrace_format::patch_orders`].

use alloc::vec::Vec;

use funtrace_format::buffer::zeroed;
use funtrace_format::patch_orders::{Answer, Request, STILL_WORKING};
use funtrace_format::supervisor::PATCH;
use rustix::io::{Errno, Result};
use zerocopy::{FromZeros, IntoBytes};

use super::{Supervisor, USUAL_WAIT};

impl Supervisor {
    /// Returns the answer and its orders. It waits for as long as the supervisor shows signs of life.
    pub fn ask_for_orders(&self, request: &Request) -> Result<(Answer, Vec<u8>)> {
        let connection = self.connect(USUAL_WAIT)?;
        connection.greet(&self.greeting(PATCH, size_of_val(request) as u64), &[])?;
        connection.send(request.as_bytes())?;
        let mut status = [STILL_WORKING];
        while status == [STILL_WORKING] {
            connection.receive(&mut status)?;
        }
        let mut answer = Answer::new_zeroed();
        connection.receive_exact(answer.as_mut_bytes())?;
        let mut orders: Vec<u8> = zeroed(answer.length as usize).map_err(|_| Errno::NOMEM)?;
        connection.receive_exact(&mut orders)?;
        Ok((answer, orders))
    }
}
