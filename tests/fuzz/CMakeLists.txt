# In the flavour of tools/fuzz each target is a program around libFuzzer. In the
# others they make up one test, which replays the files in inputs/.

halay_library(halay_fuzz_support SOURCES support.cc DEPS absl::function_ref)
# Declared in every flavour, so that tools/lint finds its command.
add_library(json_mutator OBJECT EXCLUDE_FROM_ALL json_mutator.cc)
if(NOT HALAY_SANITIZE STREQUAL "fuzz")
  halay_test(fuzz_replay_test SOURCES replay_test.cc
             DEPS halay_fuzz_support halay_launcher halay_worker)
  set_target_properties(fuzz_replay_test PROPERTIES ENABLE_EXPORTS ON)
endif()

# Declares NAME_fuzzer.cc. PARTS are the sources that it needs of a library that
# is too large to instrument whole. JSON adds mutations that keep JSON valid.
function(halay_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "JSON" "" "PARTS;DEPS")
  set(program ${name}_fuzzer)
  if(NOT HALAY_SANITIZE STREQUAL "fuzz")
    target_sources(fuzz_replay_test PRIVATE ${program}.cc)
    target_link_libraries(fuzz_replay_test PRIVATE ${arg_DEPS})
    set_source_files_properties(${program}.cc PROPERTIES COMPILE_DEFINITIONS
                                LLVMFuzzerTestOneInput=${program})
    return()
  endif()
  list(TRANSFORM arg_PARTS PREPEND "${PROJECT_SOURCE_DIR}/")
  add_executable(${program} ${program}.cc ${arg_PARTS})
  target_link_libraries(${program} PRIVATE halay_fuzz_support ${arg_DEPS}
                        $<$<BOOL:${arg_JSON}>:json_mutator>)
  target_link_options(${program} PRIVATE -fsanitize=fuzzer)
endfunction()

halay_fuzzer(coordinator DEPS halay_coordinator)
halay_fuzzer(deepspeed JSON
  PARTS worker/cli/classify_flags.cc worker/cli/flags.cc
        worker/cli/shared_flags.cc worker/deepspeed/config.cc
        worker/deepspeed/config_file.cc worker/deepspeed/unused_keys.cc
  DEPS absl::str_format absl::time halay_model_files)
halay_fuzzer(example DEPS halay_records)
halay_fuzzer(host_list PARTS tools/launcher/host_list.cc
             DEPS absl::statusor absl::strings)
halay_fuzzer(manifest JSON PARTS worker/checkpoint/manifest.cc
             DEPS absl::crc32c halay_model_files)
halay_fuzzer(model_config JSON PARTS models/config.cc DEPS halay_model_files)
halay_fuzzer(record_file DEPS halay_records)
halay_fuzzer(safetensors JSON DEPS halay_model_files)
halay_fuzzer(squad JSON PARTS worker/squad/squad_file.cc
             DEPS halay_data halay_tokenizer)
halay_fuzzer(text_rows JSON DEPS halay_data)
halay_fuzzer(tokenizer JSON DEPS halay_tokenizer)
halay_fuzzer(torch_file DEPS halay_model_files)
