add_subdirectory(data)

halay_library(halay_worker
  SOURCES batching.cc classification_task.cc classify.cc command_line.cc
          device.cc device_choice.cc epoch_task.cc evaluation.cc examples.cc inference.cc
          interruption.cc job.cc
          labelled_data.cc memory.cc metrics.cc model_source.cc output_dir.cc
          optimizer_setup.cc predict.cc prediction_table.cc rank_report.cc
          run_places.cc run_settings.cc starting_point.cc trainer.cc
          training_run.cc
  DEPS absl::crc32c absl::str_format absl::strings absl::time CLI11::CLI11 halay_data halay_hub halay_models halay_tokenizer halay_torch nlohmann_json::nlohmann_json
       OpenSSL::Crypto)

add_subdirectory(budget)
add_subdirectory(checkpoint)
add_subdirectory(cli)
add_subdirectory(deepspeed)
add_subdirectory(elastic)
add_subdirectory(health)
add_subdirectory(prepare)
add_subdirectory(pretrain)
add_subdirectory(records)
add_subdirectory(report)
add_subdirectory(squad)

halay_program(halay-worker SOURCES main.cc DEPS halay_worker)
