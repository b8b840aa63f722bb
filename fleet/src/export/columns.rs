//! Writing rows to a Parquet file, a row group at a time.
//!
//! The `parquet` crate would do this with Arrow, which takes several times as long to build.

use std::collections::BTreeMap;
use std::fs::File;

use funtrace_record::incidents::Value;
use parquet::basic::{Compression, Encoding};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;

const ROWS_IN_A_GROUP: usize = 1 << 16;

pub struct Table {
    pub name: &'static str,
    pub columns: &'static [(&'static str, Type)],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Boolean,
    Integer,
    OptionalInteger,
    /// Microseconds since 1970 in UTC. Spark cannot read nanoseconds.
    Timestamp,
    Text,
    /// From text to text.
    Map,
}

pub enum Cell<'a> {
    Boolean(bool),
    Integer(i64),
    Null,
    /// Cloning one shares its bytes.
    Text(ByteArray),
    Map(&'a BTreeMap<String, Value>),
}

impl From<u64> for Cell<'_> {
    fn from(number: u64) -> Self {
        Cell::Integer(number.try_into().unwrap_or(i64::MAX))
    }
}

impl From<&str> for Cell<'_> {
    fn from(text: &str) -> Self {
        Cell::Text(text.into())
    }
}

impl Table {
    fn schema(&self) -> String {
        let field = |(name, kind): &(&str, Type)| match kind {
            Type::Boolean => format!("required boolean {name};"),
            Type::Integer => format!("required int64 {name};"),
            Type::OptionalInteger => format!("optional int64 {name};"),
            Type::Timestamp => format!("required int64 {name} (TIMESTAMP(MICROS,true));"),
            Type::Text => format!("required binary {name} (STRING);"),
            Type::Map => format!(
                "required group {name} (MAP) {{ repeated group key_value {{ \
                 required binary key (STRING); required binary value (STRING); }} }}"
            ),
        };
        let fields: String = self.columns.iter().map(field).collect();
        format!("message {} {{ {fields} }}", self.name)
    }
}

/// The values of one column that have not been written yet. Its type says which lists it uses.
#[derive(Default)]
struct Column {
    booleans: Vec<bool>,
    integers: Vec<i64>,
    /// Texts, or the keys of maps.
    texts: Vec<ByteArray>,
    map_values: Vec<ByteArray>,
    /// Parquet's definition levels: 0 for a null or an empty map, and 1 for a value.
    is_present: Vec<i16>,
    /// Its repetition levels: 0 for the first entry of a map, and 1 for a later one.
    is_later: Vec<i16>,
}

impl Column {
    fn push(&mut self, kind: Type, cell: Cell) {
        if kind == Type::OptionalInteger {
            self.is_present.push(i16::from(!matches!(cell, Cell::Null)));
        }
        match cell {
            Cell::Boolean(value) => self.booleans.push(value),
            Cell::Integer(value) => self.integers.push(value),
            Cell::Null => {}
            Cell::Text(text) => self.texts.push(text),
            Cell::Map(map) if map.is_empty() => {
                self.is_present.push(0);
                self.is_later.push(0);
            }
            Cell::Map(map) => {
                for (position, (key, value)) in map.iter().enumerate() {
                    self.is_present.push(1);
                    self.is_later.push(i16::from(position > 0));
                    self.texts.push(key.as_str().into());
                    self.map_values.push(value.to_string().as_str().into());
                }
            }
        }
    }

    fn clear(&mut self) {
        self.booleans.clear();
        self.integers.clear();
        self.texts.clear();
        self.map_values.clear();
        self.is_present.clear();
        self.is_later.clear();
    }

    /// Writes the column, or of a map its keys (`part` 0) or its values (1).
    fn write(&self, kind: Type, part: usize, out: &mut SerializedColumnWriter) -> Result<usize> {
        let is_present = Some(&self.is_present[..]);
        match kind {
            Type::Boolean => out.typed::<BoolType>().write_batch(&self.booleans, None, None),
            Type::Integer | Type::Timestamp => {
                out.typed::<Int64Type>().write_batch(&self.integers, None, None)
            }
            Type::OptionalInteger => {
                out.typed::<Int64Type>().write_batch(&self.integers, is_present, None)
            }
            Type::Text => out.typed::<ByteArrayType>().write_batch(&self.texts, None, None),
            Type::Map => {
                let texts = [&self.texts, &self.map_values][part];
                out.typed::<ByteArrayType>().write_batch(texts, is_present, Some(&self.is_later))
            }
        }
    }
}

pub struct TableWriter {
    file: SerializedFileWriter<File>,
    columns: Vec<(Type, Column)>,
    rows: usize,
}

impl TableWriter {
    pub fn new(table: &Table, file: File) -> Result<TableWriter> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        // Ids and times grow by small steps, and a dictionary of them would be no smaller.
        for &(name, kind) in table.columns {
            if matches!(kind, Type::Integer | Type::OptionalInteger) {
                properties = properties
                    .set_column_dictionary_enabled(name.into(), false)
                    .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
            }
        }
        let schema = parse_message_type(&table.schema())?;
        Ok(TableWriter {
            file: SerializedFileWriter::new(file, schema.into(), properties.build().into())?,
            columns: table.columns.iter().map(|&(_, kind)| (kind, Column::default())).collect(),
            rows: 0,
        })
    }

    /// The cells are in the order of the table's columns.
    pub fn add_row<const N: usize>(&mut self, cells: [Cell; N]) -> Result<()> {
        debug_assert_eq!(N, self.columns.len());
        for ((kind, column), cell) in self.columns.iter_mut().zip(cells) {
            column.push(*kind, cell);
        }
        self.rows += 1;
        if self.rows == ROWS_IN_A_GROUP { self.write_group() } else { Ok(()) }
    }

    pub fn finish(mut self, footer: impl IntoIterator<Item = KeyValue>) -> Result<()> {
        if self.rows > 0 {
            self.write_group()?;
        }
        footer.into_iter().for_each(|pair| self.file.append_key_value_metadata(pair));
        self.file.close().map(drop)
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for (kind, column) in &mut self.columns {
            for part in 0..if *kind == Type::Map { 2 } else { 1 } {
                let mut out = group.next_column()?.expect("the schema was made from the columns");
                column.write(*kind, part, &mut out)?;
                out.close()?;
            }
            column.clear();
        }
        self.rows = 0;
        group.close().map(drop)
    }
}
