#pragma once

#include <span>

#include "data/formats/layout.h"
#include "data/schema.h"
#include "data/schema/columns.h"
#include "data/spec.h"

// How a job that starts from an earlier model reads its data. Each throws where the job contradicts the
// model.
namespace lockstep::data::statistics {

// The job, with the earlier model's way of reading cells wherever it names none.
DataSpec with_settings_of(const Schema& earlier, DataSpec spec);
// The same for its bags, sequences, vectors and time, where the file still has them and the job does not
// ignore them.
DataSpec with_lists_of(const Schema& earlier, DataSpec spec, const formats::FileLayout& file);

// Gives the files' columns the roles that they had. New ones stay as they are.
void follow_columns(const Schema& earlier, const DataSpec& spec, const formats::FileLayout& file,
                    std::span<schema::Column> columns);
Schema with_labels_of(const Schema& earlier, Schema schema, const DataSpec& spec);
// The earlier schema, with the columns that `now` has, and what it says of weights, groups and the files'
// spelling.
Schema continued(const Schema& earlier, const Schema& now, const DataSpec& spec);

}  // namespace lockstep::data::statistics
