//! The field numbers and values of Perfetto's `trace.proto` that we write, a module per message.

/// `Trace.packet`
pub const PACKET: u64 = 1;

/// `TracePacket`
pub mod packet {
    pub const FTRACE: u64 = 1;
    pub const CLOCKS: u64 = 6;
    pub const TIMESTAMP: u64 = 8;
    pub const SEQUENCE: u64 = 10;
    pub const EVENT: u64 = 11;
    pub const INTERNED: u64 = 12;
    pub const FLAGS: u64 = 13;
    pub const DEFAULTS: u64 = 59;
    pub const TRACK: u64 = 60;

    pub const STATE_CLEARED: u64 = 1;
}

/// `TracePacketDefaults`
pub mod defaults {
    pub const EVENT: u64 = 11;
    pub const CLOCK: u64 = 58;
}

/// `ClockSnapshot` and its `Clock`
pub mod clock {
    pub const CLOCK: u64 = 1;

    pub const ID: u64 = 1;
    pub const TIME: u64 = 2;
    pub const IS_INCREMENTAL: u64 = 3;

    pub const BOOT_TIME: u64 = 6;
    pub const OF_SEQUENCE: u64 = 64;
}

/// `TrackDescriptor`
pub mod track {
    pub const UUID: u64 = 1;
    pub const NAME: u64 = 2;
    pub const PROCESS: u64 = 3;
    pub const THREAD: u64 = 4;
    pub const PARENT: u64 = 5;
}

/// `ProcessDescriptor`
pub mod process {
    pub const PID: u64 = 1;
    pub const NAME: u64 = 6;
}

/// `ThreadDescriptor`
pub mod thread {
    pub const PID: u64 = 1;
    pub const TID: u64 = 2;
    pub const NAME: u64 = 5;
}

/// `TrackEvent`
pub mod event {
    pub const ANNOTATION: u64 = 4;
    pub const TYPE: u64 = 9;
    pub const NAME_ID: u64 = 10;
    pub const TRACK: u64 = 11;
    pub const CATEGORY: u64 = 22;
    pub const NAME: u64 = 23;

    pub const BEGIN: u64 = 1;
    pub const END: u64 = 2;
    pub const INSTANT: u64 = 3;
}

/// `DebugAnnotation`
pub mod annotation {
    pub const INTEGER: u64 = 4;
    pub const TEXT: u64 = 6;
    pub const NAME: u64 = 10;
}

/// `InternedData` and its `EventName`
pub mod interned {
    pub const EVENT_NAME: u64 = 2;

    pub const ID: u64 = 1;
    pub const NAME: u64 = 2;
}

/// `FtraceEventBundle`
pub mod bundle {
    pub const CPU: u64 = 1;
    pub const EVENT: u64 = 2;
    /// `previous_bundle_end_timestamp`
    pub const COMPLETE_SINCE: u64 = 10;
}

/// `FtraceEvent`
pub mod ftrace {
    pub const TIMESTAMP: u64 = 1;
    pub const TID: u64 = 2;
    pub const SWITCH: u64 = 4;
    pub const WAKING: u64 = 20;
}

/// `SchedSwitchFtraceEvent`
pub mod switch {
    pub const PREV_NAME: u64 = 1;
    pub const PREV_TID: u64 = 2;
    pub const PREV_PRIORITY: u64 = 3;
    pub const PREV_STATE: u64 = 4;
    pub const NEXT_NAME: u64 = 5;
    pub const NEXT_TID: u64 = 6;
    pub const NEXT_PRIORITY: u64 = 7;
}

/// `SchedWakingFtraceEvent`
pub mod waking {
    pub const NAME: u64 = 1;
    pub const TID: u64 = 2;
    pub const PRIORITY: u64 = 3;
    pub const CPU: u64 = 5;
}
