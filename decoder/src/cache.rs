//! A table of recent answers, for lookups that are made for every event.

const SLOT_BITS: u32 = 8;
/// 2⁶⁴ divided by the golden ratio, which spreads neighbouring keys over the slots.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Each key has one slot, which it shares with others. That makes a hit far cheaper than in a hash map.
pub struct Cache<Value>(Box<[(u64, Value); 1 << SLOT_BITS]>);

impl<Value: Copy> Cache<Value> {
    /// The cache starts with this one answer, so no slot is ever empty.
    pub fn new(key: u64, value: Value) -> Self {
        Cache(Box::new([(key, value); 1 << SLOT_BITS]))
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<&Value> {
        let (known, value) = &self.0[slot_of(key)];
        (*known == key).then_some(value)
    }

    pub fn insert(&mut self, key: u64, value: Value) {
        self.0[slot_of(key)] = (key, value);
    }
}

#[inline(always)]
fn slot_of(key: u64) -> usize {
    (key.wrapping_mul(SPREAD) >> (u64::BITS - SLOT_BITS)) as usize
}
