#include "data/cache/manifest.h"

#include <nlohmann/json.hpp>

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ColumnReport, name, role, detail, distinct, missing)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hash128, low, high)

namespace data {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Place, file, line)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FileWarning, place, text)

namespace cache {

std::string CacheManifest::to_json() const {
  nlohmann::json json{
      {"schema", schema.to_json()}, {"train", train}, {"distinct_ids", distinct_ids},
      {"columns", columns},         {"notes", notes}, {"skipped_stray_labels", skipped_stray_labels}};
  if (test) json["test"] = *test;
  if (valid) json["valid"] = *valid;
  if (texts) json["texts"] = *texts;
  json["format"] = format;
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

CacheManifest CacheManifest::from_json(std::string_view text) {
  const nlohmann::json json = nlohmann::json::parse(text);
  CacheManifest manifest{.schema = Schema::from_json(json.at("schema").get<std::string>(), {})};
  json.at("train").get_to(manifest.train);
  json.at("distinct_ids").get_to(manifest.distinct_ids);
  json.at("columns").get_to(manifest.columns);
  json.at("notes").get_to(manifest.notes);
  json.at("skipped_stray_labels").get_to(manifest.skipped_stray_labels);
  if (json.contains("test")) manifest.test = json.at("test").get<Hash128>();
  if (json.contains("valid")) manifest.valid = json.at("valid").get<Hash128>();
  if (json.contains("texts")) manifest.texts = json.at("texts").get<Hash128>();
  json.at("format").get_to(manifest.format);
  return manifest;
}

}  // namespace cache
}  // namespace data
}  // namespace lockstep
