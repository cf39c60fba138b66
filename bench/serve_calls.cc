// Times Model::predict() on runs of a click file's rows, for bench/serve.py. Each line of its input holds the
// seconds of one turn.
//
// usage: serve_calls EXPORT CLICKS.tsv ROWS

#include <lockstep/model.h>

#include <chrono>
#include <cmath>
#include <fstream>
#include <iostream>
#include <sstream>

namespace {

using Columns = std::vector<lockstep::Model::Column>;

struct Clicks {
  explicit Clicks(const std::string& path) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      std::istringstream cells(line + "\t");
      std::size_t column = 0;
      for (std::string cell; std::getline(cells, cell, '\t'); ++column) {
        if (column == names.size()) {
          names.push_back(cell);
          texts.emplace_back();
          numbers.emplace_back();
        } else if (names[column].starts_with('n')) {
          numbers[column].push_back(cell.empty() ? std::nan("") : std::stod(cell));
        } else {
          texts[column].push_back(cell);
        }
      }
    }
  }

  Columns rows(std::size_t first, std::size_t count) const {
    Columns columns;
    for (std::size_t at = 1; at < names.size(); ++at) {
      columns.push_back(numbers[at].empty()
                            ? Columns::value_type{names[at], std::span(texts[at]).subspan(first, count)}
                            : Columns::value_type{names[at], std::span(numbers[at]).subspan(first, count)});
    }
    return columns;
  }

  std::vector<std::string> names;  // The label's first.
  std::vector<std::vector<std::string>> texts;
  std::vector<std::vector<double>> numbers;
};

void take_turns(const std::vector<std::string>& arguments) {
  using Clock = std::chrono::steady_clock;
  const lockstep::Model model(arguments.at(1));
  const Clicks clicks(arguments.at(2));
  const std::size_t rows = std::stoul(arguments.at(3));
  std::vector<Columns> requests;
  for (std::size_t first = 0; first + rows <= clicks.texts[0].size(); first += rows)
    requests.push_back(clicks.rows(first, rows));

  for (double seconds = 0; std::cin >> seconds;) {
    const Clock::time_point began = Clock::now();
    std::size_t calls = 0;
    for (; Clock::now() - began < std::chrono::duration<double>(seconds); ++calls)
      model.predict(requests[calls % requests.size()]);
    const std::chrono::duration<double, std::milli> took = Clock::now() - began;
    std::cout << R"({"step_ms": )" << took.count() / static_cast<double>(calls) << "}\n" << std::flush;
  }
}

}  // namespace

int main(int count, char** words) {
  try {
    take_turns({words, words + count});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
