#pragma once

#include "transport/messages/messages.h"

// Pairs each member of a message with its field in protocol.capnp, once for both writing and reading.
namespace lockstep::codec {

void fields(auto& field, message::Generation& value) {
  field("job", value.job);
  field("number", value.number);
}

void fields(auto& field, ExactSum& value) {
  field("digits", value.digits);
  field("finite", value.finite);
}

void fields(auto& field, Hash128& value) {
  field("low", value.low);
  field("high", value.high);
}

// An Error's members, which it does not let anyone change.
struct ErrorParts {
  bool bad_input = false;
  Origin where;
  std::string cause;
  std::string remedy;
};

void fields(auto& field, ErrorParts& value) {
  field("badInput", value.bad_input);
  field("file", value.where.file);
  field("line", value.where.line);
  field("cause", value.cause);
  field("remedy", value.remedy);
}

void fields(auto& field, DensePiece& value) {
  field("first", value.first);
  field("values", value.values);
}

void fields(auto& field, TableRows& value) {
  field("ids", value.ids);
  field("values", value.values);
  field("counts", value.counts);
  field("ages", value.ages);
}

void fields(auto& field, ParameterSlice& value) {
  field("dense", value.dense);
  field("tables", value.tables);
}

void fields(auto& field, message::Tally& value) {
  field("step", value.step);
  field("updates", value.updates);
  field("skippedInARow", value.skipped_in_a_row);
  field("epochLoss", value.epoch_loss);
  field("epochSamples", value.epoch_samples);
}

void fields(auto& field, message::Verdict& value) {
  field("after", value.after);
  field("denseClip", value.dense_clip);
  field("tableClip", value.table_clip);
  field("skip", value.skip);
}

void fields(auto& field, message::Wait& value) {
  field("what", value.what);
  field("step", value.step);
  field("first", value.first);
  field("last", value.last);
}

void fields(auto& field, message::Pace& value) {
  field("steps", value.steps);
  field("lanes", value.lanes);
  field("seconds", value.seconds);
}

void fields(auto& field, message::Spent& value) {
  field("steps", value.steps);
  field("data", value.data);
  field("pull", value.pull);
  field("compute", value.compute);
  field("reduce", value.reduce);
  field("waiting", value.waiting);
}

void fields(auto& field, message::Hello& value) {
  field("name", value.name);
  field("address", value.address);
  field("host", value.host);
  field("build", value.build);
  field("processor", value.processor);
  field("device", value.device);
  field("draining", value.draining);
  field("gpu", value.gpu);
  field("classes", value.classes);
}

void fields(auto& field, message::Heartbeat& value) {
  field("generation", value.generation);
  field("active", value.active);
  field("stuckIn", value.stuck_in);
  field("stuckFor", value.stuck_for);
  field("wait", value.wait);
  field("pace", value.pace);
  field("spent", value.spent);
}

void fields(auto& /*field*/, message::Drain& /*value*/) {}

void fields(auto& field, message::Dismiss& value) { field("cause", value.cause); }

void fields(auto& field, message::Fence& value) { field("generation", value.generation); }

void fields(auto& field, message::Fenced& value) {
  field("generation", value.generation);
  field("started", value.started);
  field("ran", value.ran);
  field("tally", value.tally);
  field("reach", value.reach);
  field("held", value.held);
  field("owned", value.owned);
  field("verdicts", value.verdicts);
}

void fields(auto& field, message::Start& value) {
  field("generation", value.generation);
  field("job", value.job);
  field("model", value.model);
  field("samples", value.samples);
  field("addresses", value.addresses);
  field("rank", value.rank);
  field("ownerCount", value.owner_count);
  field("owners", value.owners);
  field("copies", value.copies);
  field("sources", value.sources);
  field("tally", value.tally);
  field("keep", value.keep);
  field("verdicts", value.verdicts);
  field("checkpoint", value.checkpoint);
  field("nccl", value.nccl);
}

void fields(auto& field, message::Fetch& value) {
  field("generation", value.generation);
  field("asker", value.asker);
  field("slots", value.slots);
}

void fields(auto& field, message::Parcel& value) {
  field("generation", value.generation);
  field("source", value.source);
  field("slots", value.slots);
  field("state", value.state);
  field("past", value.past);
  field("waiting", value.waiting);
}

void fields(auto& field, message::Ready& value) {
  field("generation", value.generation);
  field("rendezvous", value.rendezvous);
}

void fields(auto& field, message::Assign& value) {
  field("generation", value.generation);
  field("firstStep", value.first_step);
  field("firstLane", value.first_lane);
  field("laneCount", value.lane_count);
  field("laneCounts", value.lane_counts);
  field("rendezvous", value.rendezvous);
}

void fields(auto& field, message::Pull& value) {
  field("generation", value.generation);
  field("step", value.step);
  field("asker", value.asker);
  field("ids", value.ids);
  field("tablesOnly", value.tables_only);
}

void fields(auto& field, message::Pulled& value) {
  field("generation", value.generation);
  field("step", value.step);
  field("owner", value.owner);
  field("dense", value.dense);
  field("rows", value.rows);
}

void fields(auto& field, message::Push& value) {
  field("generation", value.generation);
  field("step", value.step);
  field("owner", value.owner);
  field("firstLane", value.first_lane);
  field("laneCount", value.lane_count);
  field("gradient", value.gradient);
  field("last", value.last);
  field("loss", value.loss);
  field("pulls", value.pulls);
}

void fields(auto& field, message::Copy& value) {
  field("generation", value.generation);
  field("step", value.step);
  field("owner", value.owner);
  field("gradient", value.gradient);
}

void fields(auto& field, message::Reduced& value) {
  field("generation", value.generation);
  field("step", value.step);
  field("loss", value.loss);
  field("denseSquares", value.dense_squares);
  field("tableSquares", value.table_squares);
  field("fingerprint", value.fingerprint);
}

void fields(auto& field, message::Commit& value) {
  field("generation", value.generation);
  field("verdict", value.verdict);
}

void fields(auto& field, message::Save& value) {
  field("generation", value.generation);
  field("step", value.step);
  field("folder", value.folder);
}

void fields(auto& field, message::Saved& value) {
  field("generation", value.generation);
  field("step", value.step);
  field("size", value.size);
  field("checksum", value.checksum);
  field("fingerprint", value.fingerprint);
  field("failure", value.failure);
}

void fields(auto& field, message::Failed& value) {
  field("generation", value.generation);
  field("error", value.error);
}

void fields(auto& field, message::PeerLost& value) {
  field("generation", value.generation);
  field("rank", value.rank);
  field("cause", value.cause);
}

void fields(auto& field, message::Duty& value) {
  field("stint", value.stint);
  field("job", value.job);
  field("member", value.member);
  field("key", value.key);
  field("paths", value.paths);
  field("outsideHost", value.outside_host);
  field("release", value.release);
  field("dropped", value.dropped);
  field("drain", value.drain);
  field("trustedNetwork", value.trusted_network);
}

void fields(auto& field, message::Standing& value) {
  field("duty", value.duty);
  field("running", value.running);
  field("draining", value.draining);
  field("refuses", value.refuses);
  field("cause", value.cause);
}

void fields(auto& field, message::Enlist& value) {
  field("name", value.name);
  field("instance", value.instance);
  field("host", value.host);
  field("build", value.build);
  field("processor", value.processor);
  field("device", value.device);
  field("threads", value.threads);
  field("dialledHost", value.dialled_host);
  field("standing", value.standing);
  field("hostBytes", value.host_bytes);
  field("gpuBytes", value.gpu_bytes);
  field("classes", value.classes);
}

void fields(auto& field, message::Request& value) {
  field("id", value.id);
  field("verb", value.verb);
  field("arguments", value.arguments);
  field("portions", value.portions);
}

void fields(auto& field, message::Reply& value) {
  field("id", value.id);
  field("body", value.body);
  field("portions", value.portions);
}

}  // namespace lockstep::codec
