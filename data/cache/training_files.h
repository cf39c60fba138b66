#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/cache/manifest.h"
#include "data/rows/input.h"

// What the builders of tables and of event logs have in common.
namespace lockstep::data::cache {

// With their layouts, but no plan yet. It starts the manifest's schema, and sets its format.
std::vector<formats::FileLayout> open_training_files(const DataSpec& spec, const Schema* earlier,
                                                     CacheManifest& manifest);

// Tells each file's decimal mark.
void choose_training_styles(const DataSpec& spec, const Schema* earlier, std::span<formats::FileLayout> files,
                            std::span<const schema::Column> columns, Schema& schema);

// For a job's test or validation files, which go by the first of its training files where they do not tell.
rows::InputFiles held_out_input(const DataSpec& spec, Schema schema, const formats::FileLayout& first,
                                const std::vector<std::string>& paths);

// Throws the scan's fault, or if it found no row.
void expect_rows(const rows::Spill& rows, const rows::Survey& survey, const std::vector<std::string>& paths);

// Notes count the files from `first_file`.
void note_passed_lines(std::span<const formats::FileLayout> files, const rows::Survey& survey,
                       std::uint64_t first_file, std::vector<FileWarning>& notes);

}  // namespace lockstep::data::cache
