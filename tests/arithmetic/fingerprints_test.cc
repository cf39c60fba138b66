// A job of every model kind ends in the fingerprint that fingerprints.json has for it, on every back end.

#include <cstdlib>

#include "base/json.h"
#include "tests/coordinator/in_process.h"
#include "tests/ops/kernels/suite.h"
#include "tests/support/scratch.h"

namespace lockstep::testing {
namespace {

class Fingerprints : public KernelTest {};

TEST_P(Fingerprints, AreThoseOfTheTable) {
  const Scratch scratch;
  setenv("LOCKSTEP_CACHE_DIR", scratch.path("cache").c_str(), 1);
  const Json table =
      Json::parse(storage::real_files().map(LOCKSTEP_ARITHMETIC_DIR "/fingerprints.json").text());
  ASSERT_EQ(table.at("arithmetic"), kArithmeticVersion);
  for (const auto& [kind, fingerprint] : table.at("fingerprints").items()) {
    const Job job = read_job_file(LOCKSTEP_ARITHMETIC_DIR "/jobs/" + kind + ".toml",
                                  {{"output.dir=" + scratch.path(kind)}});
    const checkpoint::Checkpoint end = train(order_for(job), kernels());
    EXPECT_EQ(end.progress.updates, 200) << kind;
    EXPECT_EQ(end.fingerprint.hex(), fingerprint.get<std::string>()) << kind;
  }
}

std::vector<std::string> with_the_reference() {
  std::vector<std::string> names = back_ends();
  names.emplace_back("reference");
  return names;
}

INSTANTIATE_TEST_SUITE_P(, Fingerprints, ::testing::ValuesIn(with_the_reference()),
                         [](const auto& back_end) { return back_end.param; });

}  // namespace
}  // namespace lockstep::testing
