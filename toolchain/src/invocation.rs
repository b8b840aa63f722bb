//! What a compiler's arguments ask for.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use funtrace_format::settings;

use super::{cpu, response};

/// How far the compiler goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It makes no code: it preprocesses, or answers a question.
    Query,
    Compile,
    #[default]
    Link,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Product {
    #[default]
    Executable,
    StaticExecutable,
    SharedLibrary,
    /// An executable that may or may not be static, for flags given out before the link is known.
    AnyExecutable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// C, C++ or one of their relatives.
    Source,
    /// A header, which gets precompiled.
    Header,
    Preprocessed,
    AssemblyWithMacros,
    /// Assembly, objects and libraries.
    Other,
}

#[derive(Debug)]
pub struct Input {
    pub name: String,
    pub language: Language,
}

#[derive(Debug, Default)]
pub struct Invocation {
    pub stage: Stage,
    pub product: Product,
    pub inputs: Vec<Input>,
    pub links_cxx_library: bool,
    pub has_static_cxx_library: bool,
    /// The program's built-in settings, each `NAME=VALUE`.
    pub defaults: Vec<String>,
    options: Vec<String>,
    libraries_are_static: bool,
}

/// The options whose value may be the next argument. We store each joined to its value.
const WITH_VALUE: &str = "-o -x -D -U -I -L -l -T -u -e -z -A -B -F -MF -MT -MQ -MJ -include \
    -include-pch -imacros -isystem -iquote -idirafter -isysroot -iprefix -iwithprefix \
    -iwithprefixbefore -imultilib -ivfsoverlay -cxx-isystem -Xlinker -Xassembler -Xpreprocessor \
    -Xclang -Xanalyzer -mllvm -target -rpath -specs -wrapper -aux-info -dumpbase -dumpbase-ext \
    -dumpdir --param --sysroot --config --output --serialize-diagnostics";

impl Invocation {
    pub fn parse(arguments: &[OsString]) -> anyhow::Result<Invocation> {
        let mut call = Invocation::default();
        let arguments = response::expand(arguments);
        let mut words = arguments.iter().map(|argument| argument.to_string_lossy().into_owned());
        let mut language = None;
        while let Some(mut word) = words.next() {
            if word == "-" || !word.starts_with('-') {
                call.add_input(word, language);
                continue;
            }
            if WITH_VALUE.split(' ').any(|option| option == word) {
                word += &words.next().unwrap_or_default();
            }
            if let Some(name) = word.strip_prefix("-x") {
                language = Language::named(name);
            }
            call.add_option(word)?;
        }
        if call.inputs.is_empty() {
            call.stage = Stage::Query;
        } else if call.inputs.iter().all(|input| input.language == Language::Header) {
            call.stage = call.stage.min(Stage::Compile);
        }
        Ok(call)
    }

    /// The object files or the binary that it writes.
    pub fn outputs(&self) -> Vec<PathBuf> {
        let object =
            |input: &Input| Some(Path::new(&input.name).with_extension("o").file_name()?.into());
        match self.options.iter().rev().find_map(|option| option.strip_prefix("-o")) {
            Some(named) => vec![named.into()],
            None if self.has("-S") => Vec::new(),
            None if self.has("-c") => self.inputs.iter().filter_map(object).collect(),
            None => vec!["a.out".into()],
        }
    }

    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|given| given == option)
    }

    pub fn has_starting(&self, start: &str) -> bool {
        self.options.iter().any(|given| given.starts_with(start))
    }

    pub fn has_input(&self, languages: &[Language]) -> bool {
        self.inputs.iter().any(|input| languages.contains(&input.language))
    }

    /// `-g`, so that traces have source lines, unless the command makes a choice of its own.
    pub fn debug_flag(&self) -> Option<&'static str> {
        let is_level = |option: &String| {
            let rest = option.strip_prefix("-g");
            rest.is_some_and(|rest| {
                rest.chars().all(|character| character.is_ascii_digit())
                    || ["gdb", "dwarf", "line-", "mlt"].iter().any(|kind| rest.starts_with(kind))
            })
        };
        // Assembly is for reading, and clang warns when it assembles its own debug directives.
        let makes_code = self.has_input(&Language::COMPILED) && !self.has("-S");
        (makes_code && !self.options.iter().any(is_level)).then_some("-g")
    }

    pub fn has_default_libraries(&self) -> bool {
        !self.has("-nostdlib") && !self.has("-nodefaultlibs")
    }

    pub fn links_libc(&self) -> bool {
        let is_libc = |input: &Input| {
            let name = input.name.rsplit(['/', ':']).next().unwrap_or_default();
            matches!(name, "-lc" | "libc.a" | "libc.so" | "libc.so.6")
        };
        (self.has_default_libraries() && !self.has("-nolibc")) || self.inputs.iter().any(is_libc)
    }

    /// The option that asks for code of a CPU or an ABI that we cannot trace, if one does.
    pub fn foreign_target(&self) -> Option<&str> {
        let options = || self.options.iter().map(String::as_str);
        let abi = options().rfind(|option| cpu::ABI_FLAGS.contains(option));
        let target = options()
            .rfind(|option| option.starts_with("--target=") || option.starts_with("-target"));
        let foreign_abi = abi.filter(|&abi| abi != cpu::TRACED_ABI_FLAG);
        foreign_abi.or(target.filter(|target| !target.contains(funtrace_arch::TARGET)))
    }

    fn add_option(&mut self, option: String) -> anyhow::Result<()> {
        match &*option {
            "-E" | "-M" | "-MM" | "-fsyntax-only" | "--version" | "--help" | "--analyze" => {
                self.stage = Stage::Query
            }
            "-c" | "-S" | "-r" | "--precompile" => self.stage = self.stage.min(Stage::Compile),
            "-shared" | "--shared" => self.product = Product::SharedLibrary,
            "-static" | "--static" | "-static-pie" | "--static-pie"
                if self.product != Product::SharedLibrary =>
            {
                self.product = Product::StaticExecutable
            }
            "-static-libstdc++" => self.has_static_cxx_library = true,
            _ if option.starts_with("-DFUNTRACE_") => self.define(&option[2..])?,
            _ if option.starts_with("-l") => self.add_linker_word(&option),
            _ => {
                if let Some(words) = option.strip_prefix("-Wl,") {
                    for word in words.split(',') {
                        self.add_linker_word(word);
                    }
                } else if let Some(word) = option.strip_prefix("-Xlinker") {
                    self.add_linker_word(word);
                }
            }
        }
        self.options.push(option);
        Ok(())
    }

    fn add_linker_word(&mut self, word: &str) {
        match word {
            "-Bstatic" | "-static" | "-dn" => self.libraries_are_static = true,
            "-Bdynamic" | "-dy" => self.libraries_are_static = false,
            "-r" | "--relocatable" => self.stage = self.stage.min(Stage::Compile),
            "-shared" | "--shared" => self.product = Product::SharedLibrary,
            _ if word.starts_with("-l") || word.ends_with(".a") || word.ends_with(".o") => {
                self.add_input(word.to_owned(), Some(Language::Other))
            }
            _ => {}
        }
    }

    fn add_input(&mut self, name: String, language: Option<Language>) {
        let file = name.rsplit(['/', ':']).next().unwrap_or_default();
        let library = file.strip_prefix("-l").or(file.strip_prefix("lib")).unwrap_or_default();
        let (library, extension) = library.split_once('.').unwrap_or((library, ""));
        if matches!(library, "stdc++" | "supc++" | "c++" | "c++abi") {
            self.links_cxx_library = true;
            self.has_static_cxx_library |=
                self.libraries_are_static || extension == "a" || library == "supc++";
        }
        let language = language.unwrap_or_else(|| Language::of_file(&name));
        self.inputs.push(Input { name, language });
    }

    /// Takes note of a `-D` that gives one of the runtime's settings a built-in default.
    fn define(&mut self, definition: &str) -> anyhow::Result<()> {
        let (name, text) = definition.split_once('=').unwrap_or((definition, "1"));
        let number =
            settings::NUMBERS.into_iter().find(|number| number.name.to_bytes() == name.as_bytes());
        let (name, value) = match number {
            Some(number) => {
                let invalid =
                    || anyhow!("-D{definition}: expected a number from 0 to {}", number.max);
                (number.name, number.parse(text.as_bytes()).ok_or_else(invalid)?.to_string())
            }
            None if name == "FUNTRACE_NO_SIGTRAP" => (settings::SIGNAL, "none".to_owned()),
            None => return Ok(()),
        };
        let assignment = format!("{}=", name.to_string_lossy());
        self.defaults.retain(|earlier| !earlier.starts_with(&assignment));
        self.defaults.push(assignment + &value);
        Ok(())
    }
}

impl Language {
    /// Those that the compiler makes code of, and so can instrument.
    pub const COMPILED: [Language; 3] = [Self::Source, Self::Header, Self::Preprocessed];
    pub const WITH_INCLUDES: [Language; 3] = [Self::Source, Self::Header, Self::AssemblyWithMacros];

    /// From the value of `-x`.
    fn named(name: &str) -> Option<Language> {
        Some(match name {
            "none" => return None,
            "assembler" | "ir" => Language::Other,
            "assembler-with-cpp" => Language::AssemblyWithMacros,
            _ if name.ends_with("-header") => Language::Header,
            _ if name.ends_with("cpp-output") => Language::Preprocessed,
            _ => Language::Source,
        })
    }

    fn of_file(name: &str) -> Language {
        match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
            "c" | "cc" | "cp" | "cpp" | "cxx" | "c++" | "C" | "CC" | "CPP" | "CXX" | "cppm"
            | "ixx" | "m" | "mm" | "M" | "cu" => Language::Source,
            "h" | "hh" | "hp" | "hpp" | "hxx" | "h++" | "H" | "HPP" | "tcc" => Language::Header,
            "i" | "ii" | "pcm" => Language::Preprocessed,
            "S" | "sx" => Language::AssemblyWithMacros,
            _ => Language::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Invocation {
        Invocation::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn the_stage_follows_options_and_inputs() {
        for (line, stage) in [
            ("-v", Stage::Query),
            ("-Wl,--version", Stage::Query),
            ("-c -E a.c", Stage::Query),
            ("--sysroot /x -print-search-dirs", Stage::Query),
            ("-MD -MF a.d -c a.c", Stage::Compile),
            ("all.h -o all.gch", Stage::Compile),
            ("-x c++-header all -o all.gch", Stage::Compile),
            ("-Wl,-r a.o", Stage::Compile),
            ("-Xlinker -E a.o", Stage::Link),
            ("-o -c -x c -", Stage::Link),
            ("-Wl,--whole-archive,liba.a", Stage::Link),
            ("-l main", Stage::Link),
        ] {
            assert_eq!(parse(line).stage, stage, "{line}");
        }
    }

    #[test]
    fn a_static_cxx_library_is_noticed() {
        for line in ["-Wl,-Bstatic -lstdc++ -Wl,-Bdynamic", "-l:libstdc++.a", "/x/libc++abi.a"] {
            assert!(parse(line).has_static_cxx_library, "{line}");
        }
        let dynamic = parse("-Wl,-Bstatic,-lz,-Bdynamic -l stdc++");
        assert!(dynamic.links_cxx_library && !dynamic.has_static_cxx_library);
    }
}
