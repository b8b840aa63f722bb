//! Helpers for bytes, which return an error instead of aborting when memory runs out.

use alloc::collections::TryReserveError;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Release;

use zerocopy::{Immutable, IntoBytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

impl From<TryReserveError> for OutOfMemory {
    fn from(_: TryReserveError) -> Self {
        OutOfMemory
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("out of memory")
    }
}

impl core::error::Error for OutOfMemory {}

pub fn push<T>(items: &mut Vec<T>, item: T) -> Result<(), OutOfMemory> {
    items.try_reserve(1)?;
    items.push(item);
    Ok(())
}

pub fn zeroed<T: Clone + Default>(length: usize) -> Result<Vec<T>, OutOfMemory> {
    let mut items = Vec::new();
    items.try_reserve_exact(length)?;
    items.resize(length, T::default());
    Ok(items)
}

pub fn copy_of<T: Copy>(items: &[T]) -> Result<Vec<T>, OutOfMemory> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(items.len())?;
    copy.extend_from_slice(items);
    Ok(copy)
}

pub trait Append {
    fn put(&mut self, value: &(impl IntoBytes + Immutable + ?Sized)) -> Result<(), OutOfMemory>;

    fn put_text(&mut self, text: impl fmt::Display) -> Result<(), OutOfMemory>;
}

impl Append for Vec<u8> {
    #[inline]
    fn put(&mut self, value: &(impl IntoBytes + Immutable + ?Sized)) -> Result<(), OutOfMemory> {
        self.try_reserve(size_of_val(value))?;
        self.extend_from_slice(value.as_bytes());
        Ok(())
    }

    fn put_text(&mut self, text: impl fmt::Display) -> Result<(), OutOfMemory> {
        struct Writer<'a>(&'a mut Vec<u8>);

        impl fmt::Write for Writer<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0.put(text).map_err(|_| fmt::Error)
            }
        }

        fmt::write(&mut Writer(self), format_args!("{text}")).map_err(|_| OutOfMemory)
    }
}

/// Copies as much of `bytes` as fits to memory that others may be reading, a word at a time and in
/// order. The last word is padded with zeros.
pub fn store_words(target: &[AtomicU64], bytes: &[u8]) {
    for (word, bytes) in target.iter().zip(bytes.chunks(size_of::<u64>())) {
        word.store(u64::from_ne_bytes(padded(bytes)), Release);
    }
}

/// As much of `bytes` as fits, followed by zeros.
pub fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut array = [0; N];
    let length = bytes.len().min(N);
    array[..length].copy_from_slice(&bytes[..length]);
    array
}

/// Shows bytes as valid UTF-8, with a `?` for each byte that is not, so that the length stays.
pub struct Lossy<'a>(pub &'a [u8]);

impl fmt::Display for Lossy<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for part in self.0.utf8_chunks() {
            f.write_str(part.valid())?;
            part.invalid().iter().try_for_each(|_| f.write_str("?"))?;
        }
        Ok(())
    }
}

/// The text in a NUL-padded field.
pub fn until_nul(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or_default()
}
