#include "data/formats/parquet/library.h"

constexpr lockstep::data::ArrowModule lockstep_parquet_3{lockstep::data::open_reader,
                                                         lockstep::data::create_writer};
