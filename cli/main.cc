#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <functional>
#include <iostream>

#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/cluster_commands.h"
#include "cli/commands/cache.h"
#include "cli/commands/commands.h"
#include "cli/commands/plan.h"
#include "devices/device.h"

namespace lockstep {
namespace {

std::string toml_string(const std::string& text) {
  std::string quoted = "\"";
  for (const unsigned char letter : text) {
    const bool special = letter < ' ' || letter == '"' || letter == '\\' || letter == '\x7f';
    quoted += special ? fmt::format("\\u{:04x}", letter) : std::string(1, static_cast<char>(letter));
  }
  return quoted + "\"";
}

class CommandLine : CommandTable {
 public:
  CommandLine() {
    app.set_version_flag("--version", "lockstep " + version());
    app.require_subcommand(1);
    app.footer(
        "Exit status: 0 done; 1 failed while running; 2 bad arguments, job file or data;\n"
        "129, 130 or 143 stopped by a signal, after a checkpoint.");
    app.add_flag("--json", output.json, "Print the result as one JSON value");
    add_job_commands();
    add_model_commands();
    add_serve_command();
    add_verify_command();
    command("cache", "Show the place and size of the data cache", [this] {
      show_cache(clear_, output);
    }).add_flag("--clear", clear_, "Remove all that no running job uses");
    command("doctor", "Show what this machine can do, and test its arithmetic",
            [this] { status = examine_machine(device_, output); })
        .add_option("--device", device_, "cpu, cuda, cuda:N, or several as cuda:0,1 (default: every device)")
        ->type_name("D");
    cluster_.add_daemons();
    cluster_.add_job_commands();
    cluster_.add_admin_commands();
  }

  int run(int count, char** words) {
    if (count == 1) {
      std::cerr << app.help();
      return kBadInputStatus;
    }
    refuse_unknown_command(words[1]);
    try {
      app.parse(count, words);
    } catch (const CLI::Success& asked_for_help) {
      return app.exit(asked_for_help);
    } catch (const CLI::ParseError& error) {
      const std::vector<CLI::App*> chosen = app.get_subcommands();
      throw bad_input(
          {}, error.what(),
          fmt::format("see lockstep {}--help", chosen.empty() ? "" : chosen[0]->get_name() + " "));
    }
    actions.at(app.get_subcommands().at(0)->get_name())();
    if (!std::cout.flush()) throw os_failure("write", "standard output");
    return status;
  }

 private:
  void refuse_unknown_command(const std::string& word) const {
    if (word.starts_with('-') || actions.contains(word)) return;
    std::vector<std::string> names;
    names.reserve(actions.size());
    for (const auto& [name, action] : actions) {
      if (name != "child") names.push_back(name);
    }
    throw bad_input({}, "there is no command " + quoted_text(word), suggest(word, names));
  }

  std::vector<Override> assigned() const {
    std::vector<Override> overrides;
    overrides.reserve(assignments_.size());
    for (const std::string& assignment : assignments_)
      overrides.push_back({assignment, "--set " + assignment});
    return overrides;
  }

  JobSource job_source() const {
    // Most likely an unset shell variable, which must not send --force to the default folder.
    if (out_ && out_->empty()) throw bad_input({"--out"}, "the folder's name is empty");
    JobSource source{job_path_, assigned()};
    if (workers_) source.overrides.push_back({"cluster.workers=" + *workers_, "--workers " + *workers_});
    if (out_) source.overrides.push_back({"output.dir=" + toml_string(*out_), "--out " + *out_});
    return source;
  }

  run::EarlierRun earlier_run() const {
    if (resume_) return run::EarlierRun::kResume;
    return force_ ? run::EarlierRun::kReplace : run::EarlierRun::kRefuse;
  }

  void add_job_commands() {
    CLI::App& run = command("run", "Train a job on this machine", [this] {
      status = run_job(job_source(), earlier_run(), output, trusted_network_);
    });
    add_network_option(run, trusted_network_);
    CLI::App& check = command("check", "Show a job with every default, and what its data holds",
                              [this] { check_job(job_source(), output); });
    CLI::App& submit = cluster_.add_submit_command([this] { return std::pair(job_source(), earlier_run()); });
    for (CLI::App* each : {&run, &check, &add_plan_command(), &submit}) {
      each->add_option("JOB", job_path_, "The job's TOML file")->required()->type_name("");
      each->add_option_function<std::string>(
              "--workers", [this](const std::string& count) { workers_ = count; },
              "How many worker processes; the model is the same on any number")
          ->type_name("N");
      each->add_option_function<std::string>(
              "--out", [this](const std::string& folder) { out_ = folder; },
              "The output folder (default: runs/NAME)")
          ->type_name("DIR");
      each->add_option("--set", assignments_, "Override a key, such as train.batch=512; may be repeated")
          ->type_name("KEY=VALUE")
          ->allow_extra_args(false);
    }
    for (CLI::App* each : {&run, &submit}) {
      CLI::Option* resume = each->add_flag("--resume", resume_, "Go on from the folder's latest checkpoint");
      each->add_flag("--force", force_,
                     "Replace the folder's run; its model stays until the new one is whole")
          ->excludes(resume);
    }
  }

  CLI::App& add_plan_command() {
    CLI::App& plan = command("plan", "Predict a job's flops, memory, traffic and step time, without training",
                             [this] { plan_job(job_source(), plan_, output); });
    plan.add_option("--profile", plan_.profile, "H100, H200 or A100 (default: measure this machine)")
        ->type_name("GPU");
    const auto add_link = [&](const char* name, std::optional<double>& value, const char* type,
                              const char* what) {
      plan.add_option(name, value, what)->type_name(type)->check(CLI::Range(1e-3, 1e6).description(""));
    };
    add_link("--link-speed", plan_.link_gigabytes_per_second, "GBPS",
             "Between workers, in gigabytes a second");
    add_link("--link-latency", plan_.link_microseconds, "US", "Between workers, in microseconds");
    return plan;
  }

  void add_model_commands() {
    CLI::App& eval = command("eval", "Measure a trained model on labelled data",
                             [this] { evaluate_model(run_, data_, assigned(), device_, output); });
    CLI::App& predict = command("predict", "Write a prediction for each row, as CSV", [this] {
      predict_.reading = assigned();
      predict_with_model(run_, data_, predict_, device_, output);
    });
    CLI::App& inspect = command("inspect", "List a run's tensors, tables and checkpoints, or one row",
                                [this] { inspect_run(run_, query_, output); });
    CLI::App& generate = add_generate_command();
    CLI::App& exporting = add_export_command();
    CLI::App& recommend = add_recommend_command();
    CLI::App& embed = add_embed_command();
    for (CLI::App* each : {&eval, &predict, &recommend, &embed, &inspect, &generate, &exporting}) {
      each->add_option("RUN_DIR", run_,
                       "A run's folder, an export's, or a model.safetensors; for eval and generate, Hugging "
                       "Face's too")
          ->required()
          ->type_name("");
    }
    for (CLI::App* each : {&eval, &predict, &recommend, &embed}) {
      each->add_option("DATA", data_, "One or more files like the training data")->required()->type_name("");
      each->add_option("--set", assignments_,
                       "Say how the data is read, such as data.encoding=Shift_JIS; may be repeated")
          ->type_name("KEY=VALUE")
          ->allow_extra_args(false);
    }
    for (CLI::App* each : {&eval, &predict})
      each->add_option("--device", device_, "auto, cpu, cuda or cuda:N")
          ->type_name("D")
          ->capture_default_str();
    for (CLI::App* each : {&predict, &recommend, &embed})
      each->add_option("-o,--output", predict_.file, "Write to this file")
          ->type_name("FILE")
          ->required(each == &embed);
    for (CLI::App* each : {&predict, &embed}) {
      each->add_option("--copy", predict_.copied,
                       "Put a column of the data beside the results; may be repeated")
          ->type_name("COLUMN")
          ->allow_extra_args(false);
    }
    CLI::Option* category = inspect.add_option("--category", query_.category, "Show one category's rows")
                                ->type_name("COLUMN=TEXT");
    inspect.add_option("--id", query_.id, "Show the rows of a table id or a libsvm index")
        ->type_name("N")
        ->excludes(category);
  }

  CLI::App& add_recommend_command() {
    CLI::App& added =
        command("recommend", "Write the best new items for each user of an event log, as CSV", [this] {
          predict_.reading = assigned();
          recommend_items(run_, data_, predict_, recommend_, output);
        });
    added.add_option("--top", recommend_.top, "How many items for each user")
        ->type_name("K")
        ->check(CLI::Range(1, 10'000).description(""))
        ->capture_default_str();
    added.add_option("--items", recommend_.items, "Choose only among the items in this file")
        ->type_name("FILE");
    return added;
  }

  CLI::App& add_embed_command() {
    CLI::App& added = command("embed", "Write a layer's vector for each row, as Parquet", [this] {
      predict_.reading = assigned();
      embed_rows(run_, data_, predict_, layer_, output);
    });
    added.add_option("--layer", layer_, "As lockstep check lists it")->type_name("NAME")->required();
    return added;
  }

  CLI::App& add_export_command() {
    CLI::App& added = command("export", "Write a model's folder for serving",
                              [this] { export_model(run_, export_, output); });
    added
        .add_option("-o,--output", export_.folder, "The folder (default: RUN_DIR/export, or RUN_DIR/delta-N)")
        ->type_name("DIR");
    added
        .add_option("--format", export_.format,
                    "lockstep, or hf for a language model that transformers loads")
        ->type_name("FORMAT")
        ->check(CLI::IsMember({"lockstep", "hf"}).description(""))
        ->capture_default_str();
    added.add_option("--step", export_.step, "Export this checkpoint, and not the run's model")
        ->type_name("N");
    added.add_option("--since", export_.since, "Write only what has changed since this export or delta")
        ->type_name("EXPORT");
    added
        .add_option("--rows", export_.rows,
                    "f32, f16 or int8, for the tables (default: as in --since, or else as they are)")
        ->type_name("TYPE")
        ->check(CLI::IsMember({"f32", "f16", "int8"}).description(""));
    added.add_flag("--tables", export_.tables, "Also write each table as Parquet");
    added.add_option("--samples", export_.samples, "How many rows of the job's data to include as samples")
        ->type_name("N")
        ->check(CLI::Range(0, 10'000).description(""))
        ->capture_default_str();
    CLI::App& apply = command("apply", "Write the whole export that some deltas lead to",
                              [this] { apply_deltas(run_, data_, export_, output); });
    apply.add_option("EXPORT", run_, "The export that the first delta follows")->required()->type_name("");
    apply.add_option("DELTA", data_, "One or more, in order")->required()->type_name("");
    apply.add_option("-o,--output", export_.folder, "The folder")->type_name("DIR")->required();
    for (CLI::App* each : {&added, &apply}) {
      each->add_option("--max-file-size", export_.largest_file,
                       "Split weights that are larger (default: 5GB)")
          ->type_name("SIZE")
          ->transform(CLI::AsSizeValue(true).description(""));
    }
    return added;
  }

  void add_serve_command() {
    CLI::App& serve = command("serve", "Answer the Open Inference Protocol over HTTP",
                              [this] { status = serve_model(run_, serve_); });
    serve.add_option("EXPORT", run_, "An export, a run, or a folder of exports for the latest of them")
        ->required()
        ->type_name("");
    serve.add_option("--listen", serve_.listen, "Any address but loopback needs --token-file")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    serve.add_option("--name", serve_.name, "The model's, in requests")
        ->type_name("NAME")
        ->capture_default_str();
    serve.add_option("--watch", serve_.watch, "Take up the deltas and exports that appear in this folder")
        ->type_name("DIR");
    serve.add_option("--token-file", serve_.token_file, "Requests must carry this token")->type_name("FILE");
    serve.add_option("--max-rate", serve_.most_requests_per_s, "Refuse requests beyond so many a second")
        ->type_name("N")
        ->check(CLI::Range(1, 100'000'000).description(""))
        ->capture_default_str();
  }

  CLI::App& add_generate_command() {
    CLI::App& generate = command("generate", "Continue a text with a language model",
                                 [this] { generate_text(run_, sampling_, output); });
    generate.add_option("--prompt", sampling_.prompt, "The text to continue")->type_name("TEXT")->required();
    const auto add = [&](const char* name, auto& value, const char* type, const char* description) {
      generate.add_option(name, value, description)->type_name(type)->capture_default_str();
    };
    add("--length", sampling_.length, "N", "How many tokens or bytes to add, at most");
    add("--temperature", sampling_.temperature, "T", "Lower is more predictable; 0 takes the likeliest");
    add("--top-k", sampling_.top_k, "K", "Draw from only this many of the likeliest");
    add("--seed", sampling_.seed, "N", "The same seed gives the same text");
    return generate;
  }

  void add_verify_command() {
    CLI::App& verify = command("verify", "Check a run's files, replay it, and compare each step with its log",
                               [this] { status = verify_run(run_, verify_, output); });
    verify
        .add_option("RUN_DIR", run_,
                    "A run's folder; of an export's or a model file, only checksums are checked")
        ->required()
        ->type_name("");
    verify.add_option("--from", verify_.from, "A checkpoint's step, or 0 (default: the oldest checkpoint)")
        ->type_name("STEP");
    verify.add_option("--workers", verify_.workers, "How many worker processes (default: as the run had)")
        ->type_name("N")
        ->check(CLI::Range(1, 1024).description(""));
  }

  std::string job_path_;
  std::vector<std::string> assignments_;
  std::optional<std::string> workers_;
  std::optional<std::string> out_;
  bool resume_ = false;
  bool force_ = false;
  bool trusted_network_ = false;
  bool clear_ = false;
  std::string device_ = "auto";
  std::string run_;
  std::vector<std::string> data_;
  PredictOptions predict_;
  RecommendOptions recommend_;
  std::string layer_;
  ExportOptions export_;
  server::ServerOptions serve_;
  evaluation::Sampling sampling_;
  RowQuery query_;
  PlanOptions plan_;
  VerifyOptions verify_;
  ClusterCommands cluster_{*this};
};

}  // namespace
}  // namespace lockstep

int main(int count, char** words) {
  using lockstep::Error;
  // A limit on the size of files then fails a write, as a full disk does, and does not kill the process.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  try {
    lockstep::limit_instruction_set();
    return lockstep::CommandLine().run(count, words);
  } catch (...) {
    const Error error = lockstep::current_error();
    std::cout.flush();
    lockstep::log_line(error.what());
    return lockstep::exit_status(error);
  }
}
