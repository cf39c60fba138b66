#include "coordinator/job/job_order.h"

namespace lockstep {

Hash128 job_digest_of(const JobOrder& order) {
  if (order.checkpoint) return order.checkpoint->job_digest;
  // These two change no bit, and may differ when a coordinator takes the job up again.
  Job job = order.job;
  job.cluster = {};
  job.output = {};
  const std::string text = job_as_toml(job) + order.model.to_json() + order.data_digest.hex();
  return hash128(text.data(), text.size());
}

}  // namespace lockstep
