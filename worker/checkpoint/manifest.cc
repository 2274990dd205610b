#include "worker/checkpoint/manifest.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "models/files/file_io.h"
#include "models/files/input_file.h"
#include "models/files/json_file.h"
#include "models/files/stored_tensor.h"
#include "models/files/weight_files.h"

namespace halay::worker {
namespace {

using Json = nlohmann::json;
using models::InputError;

constexpr int64_t kVersion = 1;

// The library would convert any real number, even one that does not fit.
int64_t Whole(const Json& json) {
  if (json.is_number_float()) {
    throw std::domain_error(json.dump() + " is not a whole number");
  }
  return json.get<int64_t>();
}

// Paths and data positions need not be UTF-8, as JSON's strings must.
Json FromBytes(const std::string& bytes) {
  try {
    return Json::parse(Json(bytes).dump());
  } catch (const Json::type_error&) {
    return {{"base64", absl::Base64Escape(bytes)}};
  }
}

std::string ToBytes(const Json& json) {
  std::string bytes;
  if (json.is_object() &&
      absl::Base64Unescape(json.at("base64").get<std::string>(), &bytes)) {
    return bytes;
  }
  return json.get<std::string>();
}

Json FromFile(const FileSum& file) {
  return {{"name", file.name}, {"bytes", file.bytes}, {"crc32c", file.crc32c}};
}

FileSum ToFile(const Json& json, const std::string& source) {
  FileSum file = {.name = json.at("name").get<std::string>(),
                  .bytes = Whole(json.at("bytes")),
                  .crc32c = static_cast<uint32_t>(Whole(json.at("crc32c")))};
  if (!models::StaysInsideFolder(file.name)) {
    throw InputError(absl::StrCat(source, " is damaged: it names the file ",
                                  models::Quoted(file.name)));
  }
  return file;
}

Json FromRun(const RunIdentity& run) {
  Json settings = Json::array();
  for (const auto& [name, value] : run.settings) {
    settings.push_back({{"name", name}, {"value", FromBytes(value)}});
  }
  Json json = {{"task", run.task},
               {"name", FromBytes(run.name)},
               {"name_is_made_up", run.name_is_made_up},
               {"began", run.began},
               {"settings", std::move(settings)},
               {"hub_tokenizer", FromBytes(run.hub_tokenizer)}};
  if (!run.job.empty()) json["job"] = FromBytes(run.job);
  return json;
}

RunIdentity ToRun(const Json& json) {
  RunIdentity run = {.task = json.at("task").get<std::string>(),
                     .name = ToBytes(json.at("name")),
                     .name_is_made_up = json.at("name_is_made_up").get<bool>(),
                     .began = Whole(json.at("began")),
                     .hub_tokenizer = ToBytes(json.at("hub_tokenizer"))};
  if (json.contains("job")) run.job = ToBytes(json.at("job"));
  for (const Json& setting : json.at("settings")) {
    run.settings.push_back(
        {setting.at("name").get<std::string>(), ToBytes(setting.at("value"))});
  }
  return run;
}

// Of the content, so that white space and the order of keys do not matter.
uint32_t ChecksumOf(const Json& json) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(json.dump()));
}

void CheckVersion(const Json& json, const std::string& source) {
  const auto version = Whole(json.at("version"));
  if (version <= kVersion) return;
  throw LaterVersion(
      absl::StrCat(source, " has checkpoint version ", version,
                   ", and this release reads up to version ", kVersion,
                   "; use the release of Halay that wrote it"),
      json.contains("run") ? ToRun(json.at("run")) : RunIdentity());
}

Manifest ToManifest(const Json& json, const std::string& source) {
  const Json& optimizer = json.at("optimizer");
  Manifest manifest = {
      .run = ToRun(json.at("run")),
      .step = Whole(json.at("step")),
      .updates = Whole(optimizer.at("updates")),
      .loss_scale = optimizer.at("loss_scale").get<double>(),
      .clean_steps = Whole(optimizer.at("clean_steps")),
      .overflows = Whole(optimizer.value("overflows", Json(0)))};
  for (const Json& tensor : json.at("tensors")) {
    auto& [name, shape] = manifest.tensors.emplace_back();
    name = tensor.at("name").get<std::string>();
    for (const Json& extent :
         tensor.at("shape").get_ref<const Json::array_t&>()) {
      shape.push_back(Whole(extent));
    }
    if (!models::ElementCount(shape)) {
      throw InputError(source + " is damaged: it gives an impossible shape");
    }
  }
  for (const Json& file : json.at("model_files")) {
    manifest.model_files.push_back(ToFile(file, source));
  }
  for (const Json& rank : json.at("ranks")) {
    manifest.ranks.push_back(
        {ToFile(rank.at("shard"), source), ToBytes(rank.at("data_position"))});
  }
  return manifest;
}

}  // namespace

FileSum FileSum::Of(const std::filesystem::path& file) {
  constexpr int64_t kBlockBytes = 1 << 20;
  const models::InputFile input(file);
  absl::crc32c_t crc{0};
  for (int64_t done = 0; done < input.size(); done += kBlockBytes) {
    crc = absl::ExtendCrc32c(
        crc,
        input.ReadString(done, std::min(kBlockBytes, input.size() - done)));
  }
  return {file.filename().string(), input.size(), static_cast<uint32_t>(crc)};
}

Manifest Manifest::Read(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / kManifestFile;
  return Parse(models::ReadFile(file), file.string());
}

Manifest Manifest::Parse(std::string_view text, const std::string& source) {
  Json json = models::ParseJson(text, source);
  try {
    CheckVersion(json, source);
    const auto checksum = static_cast<uint32_t>(Whole(json.at("crc32c")));
    json.erase("crc32c");
    if (checksum != ChecksumOf(json)) {
      throw InputError(source + " is damaged: its checksum does not match");
    }
    return ToManifest(json, source);
  } catch (const Json::exception& error) {
    throw InputError(absl::StrCat(source, " is damaged: ", error.what()));
  } catch (const std::domain_error& error) {
    throw InputError(absl::StrCat(source, " is damaged: ", error.what()));
  }
}

std::string Manifest::Text() const {
  Json json = {{"version", kVersion},
               {"run", FromRun(run)},
               {"step", step},
               {"optimizer",
                {{"updates", updates},
                 {"loss_scale", loss_scale},
                 {"clean_steps", clean_steps},
                 {"overflows", overflows}}},
               {"tensors", Json::array()},
               {"model_files", Json::array()},
               {"ranks", Json::array()}};
  for (const auto& [name, shape] : tensors) {
    json["tensors"].push_back({{"name", name}, {"shape", shape}});
  }
  for (const FileSum& file : model_files) {
    json["model_files"].push_back(FromFile(file));
  }
  for (const auto& [shard, data_position] : ranks) {
    json["ranks"].push_back({{"shard", FromFile(shard)},
                             {"data_position", FromBytes(data_position)}});
  }
  const uint32_t checksum = ChecksumOf(json);
  json["crc32c"] = checksum;
  return json.dump(1) + "\n";
}

}  // namespace halay::worker
