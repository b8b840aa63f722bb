# find_package(funtrace) defines the target funtrace::funtrace. Whatever links it is instrumented,
# and gets the runtime if it is an executable or stubs that find one if it is a shared library.
#
# Set these first to choose, as with `funtrace cc --mode M --link L`:
#   FUNTRACE_MODE  pg, finstrument or xray. The default depends on the compiler.
#   FUNTRACE_LINK  static (the default), shared or preload.

if(CMAKE_VERSION VERSION_LESS 3.18)
    set(funtrace_FOUND FALSE)
    set(funtrace_NOT_FOUND_MESSAGE "funtrace needs CMake 3.18 or later")
    return()
endif()

function(_funtrace_define_target)
    get_filename_component(here "${CMAKE_CURRENT_FUNCTION_LIST_DIR}" REALPATH)
    get_filename_component(prefix "${here}/../../.." ABSOLUTE)
    include("${here}/funtraceFlags.cmake")

    set(type "$<TARGET_PROPERTY:TYPE>")
    set(is_executable "$<STREQUAL:${type},EXECUTABLE>")
    set(is_library "$<OR:$<STREQUAL:${type},SHARED_LIBRARY>,$<STREQUAL:${type},MODULE_LIBRARY>>")
    set(default_mode_GNU pg)
    set(default_mode_Clang finstrument)
    set(link static)
    if(FUNTRACE_LINK)
        set(link "${FUNTRACE_LINK}")
    endif()

    set(compile_options "")
    set(link_options "")
    set(libraries "")
    foreach(language C CXX)
        set(compiler "${CMAKE_${language}_COMPILER_ID}")
        if(compiler STREQUAL "")
            continue()
        endif()
        set(mode "${default_mode_${compiler}}")
        if(FUNTRACE_MODE)
            set(mode "${FUNTRACE_MODE}")
        endif()
        set(choice "${compiler}_${mode}_${link}")
        if(NOT DEFINED ${choice}_executable_C_options)
            set(funtrace_FOUND FALSE PARENT_SCOPE)
            set(funtrace_NOT_FOUND_MESSAGE
                "funtrace cannot build with the ${compiler} compiler, FUNTRACE_MODE=${mode} and \
FUNTRACE_LINK=${link}. GNU has the modes pg and finstrument, Clang has finstrument and xray, and \
the links are static, shared and preload." PARENT_SCOPE)
            return()
        endif()

        set(flags ${${compiler}_${mode}_compile})
        # Our threshold would come later on the command line, and override the user's.
        if(CMAKE_${language}_FLAGS MATCHES "-fxray-instruction-threshold")
            list(FILTER flags EXCLUDE REGEX "^-fxray-instruction-threshold")
        endif()
        list(APPEND compile_options "$<$<COMPILE_LANGUAGE:${language}>:${flags}>")
        foreach(product executable library)
            set(applies "$<AND:$<LINK_LANGUAGE:${language}>,${is_${product}}>")
            list(APPEND link_options "$<${applies}:${${choice}_${product}_${language}_options}>")
            list(APPEND libraries "$<${applies}:${${choice}_${product}_${language}_libraries}>")
        endforeach()
    endforeach()

    add_library(funtrace::funtrace INTERFACE IMPORTED)
    set_target_properties(funtrace::funtrace PROPERTIES
        INTERFACE_INCLUDE_DIRECTORIES "${prefix}/include"
        INTERFACE_COMPILE_OPTIONS "${compile_options}"
        INTERFACE_LINK_OPTIONS "${link_options}"
        INTERFACE_LINK_LIBRARIES "${libraries}")
endfunction()

if(NOT TARGET funtrace::funtrace)
    _funtrace_define_target()
endif()
