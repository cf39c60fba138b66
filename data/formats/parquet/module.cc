#include "data/formats/parquet/library.h"

constexpr lockstep::data::formats::ArrowModule lockstep_parquet_4{lockstep::data::formats::open_reader,
                                                                  lockstep::data::formats::create_writer};
