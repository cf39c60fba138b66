#pragma once

#include <string>
#include <vector>

#include "api/evaluation/predictor.h"
#include "api/output/export_folder.h"
#include "base/json.h"

// The files beside the weights in an export, which docs/reference/export.md describes.
namespace lockstep::exports {

// `weights` is the path of the model's file or index. The first is what every export says of itself.
Json describe_writer(const std::string& weights);
Json describe_for_export(const StoredModel& model, const std::string& weights);

// Writes each table as Parquet, and names the files in the description. `category_texts` is a path, or empty.
void write_tables(const StoredModel& model, const std::string& category_texts, const std::string& folder,
                  Json& description);

// Up to `count` of the first rows of `data`, each as a list of its values in the order of columns_read().
// Throws if they cannot be read.
Json first_rows(const Schema& schema, const std::vector<std::string>& data, std::size_t count);
// Those rows and a few made-up ones, each with the model's answer.
Json sample_predictions(const evaluation::Predictor& predictor, Json rows);

}  // namespace lockstep::exports
