#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/dataset.h"
#include "data/rows/rows.h"
#include "data/schema.h"
#include "data/schema/columns.h"
#include "data/statistics/moments.h"

namespace lockstep::data::statistics {

struct Statistics {
  std::vector<ColumnReport> columns;
  std::uint64_t distinct_ids = 0;
  bool is_weightless = false;  // Whether there are weights, and all are 0.
};

// Completes a schema whose task and classes are set, from the training rows: its features,
// their scaling, and the label's counts or moments.
Statistics fit_schema(const rows::Spill& rows, const rows::Partition& partition,
                      std::span<const schema::Column> columns, const DataSpec& spec, Schema& schema);

// sign(x) ln(1 + |x|)
double signed_log_of(double value);
// From the moments of some values and of their signed logarithms. It chooses the scaling if none is given.
NumberColumn fit_number(const ColumnMoments& plain, const ColumnMoments& logs,
                        std::optional<Scaling> scaling);
// Scales the numbers that were constant for `schema`, and vary in `now`, which has the same ones.
void wake_constant_columns(Schema& schema, const Schema& now);

// Puts the TimeColumn::kFeatures of a time at `to`. Its age runs from 0, at the latest of training and after
// it, to 1 at the earliest.
void time_features(const TimeColumn& column, std::int64_t time, float* to);

// Puts the features of `rows` values, which are NaN where missing, at `to`. Each stride is in elements.
void scale_column(const NumberColumn& column, const double* values, std::size_t stride, std::size_t rows,
                  float* to, std::size_t to_stride);

}  // namespace lockstep::data::statistics
