#include "worker/report/html_report.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "worker/report/chart.h"
#include "worker/report/rank_usage.h"

namespace halay::worker {
namespace {

// The seven colours are Okabe and Ito's, which colour-blind readers can tell
// apart.
constexpr std::string_view kStyle = R"css(
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2128;
  --faint: #59636e; --rule: #dde1e6; --bad: #cf222e; --first: #0072b2 }
@media (prefers-color-scheme: dark) {
  :root { --paper: #14181d; --ink: #e4e8ed; --faint: #9aa4af;
    --rule: #323a44; --bad: #ff7b72; --first: #3d9be0 }
}
body { background: var(--paper); color: var(--ink); max-width: 72em;
  margin: 2em auto; padding: 0 1em; font: 15px/1.4 system-ui, sans-serif }
h1, td { overflow-wrap: anywhere }
h2 { margin-top: 1.8em }
p, figcaption { color: var(--faint) }
b { color: var(--ink) }
em { color: var(--bad); font-style: normal }
table { border-collapse: collapse; font-size: 13px }
th, td { padding: 1px 8px; text-align: left; vertical-align: top;
  border-bottom: 1px solid var(--rule) }
.ranks { width: 100%; font-variant-numeric: tabular-nums }
.ranks th, .ranks td { text-align: right; vertical-align: middle;
  overflow-wrap: normal }
.ranks thead th { position: sticky; top: 0; background: var(--paper) }
.ranks svg { display: block; width: 100%; min-width: 8em; height: 12px }
.bar { width: 36% }
.mean { font-weight: bold }
figure { display: inline-block; vertical-align: top; width: 23.5em;
  max-width: 100%; margin: 0 0 1.5em }
figure svg { width: 100% }
figcaption { font-size: 12px; padding-left: 1em }
i { display: inline-block; width: .75em; height: .75em; margin-right: .35em;
  background: currentColor }
text { fill: var(--faint); font-size: 13px }
rect { fill: currentColor }
path { fill: none; stroke: currentColor; stroke-width: 1.6;
  stroke-linejoin: round }
.grid { stroke: var(--rule); stroke-width: 1 }
.ranges { stroke-width: 2; stroke-opacity: .4 }
.dots { stroke-width: 4.5; stroke-linecap: round }
.gaps { stroke: var(--bad); stroke-width: 1; stroke-dasharray: 3 3 }
.c0 { color: var(--first) } .c1 { color: #e69f00 } .c2 { color: #009e73 }
.c3 { color: #d55e00 } .c4 { color: #cc79a7 } .c5 { color: #56b4e9 }
.c6 { color: #d6c91f }
)css";

std::string Escaped(std::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string Table(std::string_view id, const std::vector<Setting>& rows) {
  std::string html = absl::StrCat("<table id=\"", id, "\">\n");
  for (const auto& [name, value] : rows) {
    if (value.empty()) continue;
    absl::StrAppend(&html, "<tr><th>", Escaped(name), "</th><td>",
                    Escaped(value), "</td></tr>\n");
  }
  return html + "</table>\n";
}

std::vector<Setting> Facts(const ReportPlan& plan, const RunSummary& summary) {
  const auto count = [](int64_t n) { return n > 0 ? absl::StrCat(n) : ""; };
  const bool regrouped = summary.regroupings > 0;
  return {{"Task", plan.task},
          {"Ranks", absl::StrCat(summary.ranks.size())},
          {"Steps", count(summary.steps)},
          {"Last resumed after step", count(regrouped ? 0 : plan.resumed_step)},
          {"Regroupings", count(summary.regroupings.value_or(0))},
          {"Stragglers", Describe(summary.stragglers)},
          {"Training", Describe(summary.train)},
          {"Evaluation", Describe(summary.eval)},
          {"SQuAD", Describe(summary.squad)},
          {"Weights' SHA-256", summary.ranks.at(0).weights_sha256},
          {"Ended", absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", absl::Now(),
                                     absl::UTCTimeZone())},
          {"Halay", HALAY_VERSION}};
}

// train/loss and val/loss share a chart.
std::string_view Quantity(const Curve& curve) {
  const std::string_view name = curve.name();
  return name.substr(name.find('/') + 1);
}

std::string Charts(std::span<const Curve> curves) {
  if (curves.empty()) return "";
  int64_t first = std::numeric_limits<int64_t>::max();
  int64_t last = 0;
  std::vector<std::vector<const Curve*>> charts;
  for (const Curve& curve : curves) {
    first = std::min(first, curve.stretches().front().first);
    last = std::max(last, curve.stretches().back().last);
    const auto chart = std::ranges::find_if(charts, [&](const auto& others) {
      return Quantity(*others.front()) == Quantity(curve);
    });
    (chart == charts.end() ? charts.emplace_back() : *chart).push_back(&curve);
  }
  // Scores come before the optimizer's state.
  std::ranges::stable_partition(charts, [](const auto& chart) {
    return Quantity(*chart.front()) != chart.front()->name();
  });
  std::string html =
      "<h2>Curves</h2>\n<p>By step. Where steps are merged, the line is their "
      "mean, and the pale band reaches their extremes. A dashed line marks "
      "values that were not finite.</p>\n";
  for (const auto& chart : charts) html += DrawChart(chart, first, last);
  return html;
}

double Sum(const Metrics& parts) {
  double sum = 0;
  for (const Metric& part : parts) sum += part.value;
  return sum;
}

// The bar is as wide as its cell if the parts add up to `full`.
std::string RankRow(std::string_view label, const Metrics& parts, double full) {
  const int decimals = full >= 1000 ? 0 : (full >= 100 ? 1 : 2);
  std::string bar;
  std::string cells;
  double left = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const double width = full > 0 ? 100 * parts[i].value / full : 0;
    absl::StrAppendFormat(
        &bar, R"(<rect class="c%d" x="%.2f%%" width="%.2f%%" height="12"/>)", i,
        left, width);
    absl::StrAppendFormat(&cells, "<td>%.*f</td>", decimals, parts[i].value);
    left += width;
  }
  return absl::StrFormat(
      "<tr%s><th>%s</th><td><svg>%s</svg></td>%s<td>%.*f</td></tr>\n",
      label == "mean" ? R"( class="mean")" : "", label, bar, cells, decimals,
      Sum(parts));
}

std::string RankTable(std::string_view id, const std::vector<RankReport>& ranks,
                      Metrics (*divide)(const RankReport&)) {
  Metrics mean = divide(ranks.at(0));
  for (Metric& part : mean) part.value = 0;
  double full = 0;
  for (const RankReport& rank : ranks) {
    const Metrics parts = divide(rank);
    full = std::max(full, Sum(parts));
    for (size_t i = 0; i < parts.size(); ++i) {
      mean[i].value += parts[i].value / static_cast<double>(ranks.size());
    }
  }
  std::string html =
      absl::StrFormat(R"(<table class="ranks" id="%s"><thead><tr><th>rank</th>)"
                      R"(<th class="bar"></th>)",
                      id);
  for (size_t i = 0; i < mean.size(); ++i) {
    absl::StrAppendFormat(&html, R"(<th><i class="c%d"></i>%s</th>)", i,
                          absl::StrReplaceAll(mean[i].name, {{"_", " "}}));
  }
  html += "<th>total</th></tr></thead>\n";
  if (ranks.size() > 1) html += RankRow("mean", mean, full);
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    html += RankRow(absl::StrCat(rank), divide(ranks[rank]), full);
  }
  return html + "</table>\n";
}

std::string Usage(const ReportPlan& plan, const RunSummary& summary) {
  const std::vector<RankReport>& ranks = summary.ranks;
  const char* since =
      plan.resumed_step > 0 ? ", since the run was last resumed" : "";
  if (summary.regroupings > 0) since = ", since the ranks last regrouped";
  const bool on_gpu = ranks.at(0).usage.memory.on_gpu;
  double most_on_host = 0;
  for (const RankReport& rank : ranks) {
    most_on_host = std::max(most_on_host, Mib(rank.usage.memory.host));
  }
  return absl::StrCat(
      "<h2>Time</h2>\n<p>Seconds", on_gpu ? " on each rank's GPU" : "", since,
      ". Waiting is for the gradients and weights of other ranks, so the "
      "slowest rank waits least.</p>\n",
      RankTable("time", ranks, SecondsByPhase), "<h2>Memory</h2>\n<p>",
      on_gpu ? absl::StrCat("Peak MiB on each rank's GPU. Program and data lie "
                            "on the host, where a rank held up to ",
                            std::lround(most_on_host), " MiB.")
             : "Peak MiB. A page that ranks share counts once in all.",
      "</p>\n", RankTable("memory", ranks, MemoryByUse));
}

}  // namespace

std::string HtmlReport(const ReportPlan& plan, const RunSummary& summary,
                       std::span<const Curve> curves) {
  const std::string title = Escaped(
      plan.run_name.empty() ? "halay-worker " + plan.task : plan.run_name);
  return absl::StrCat(
      "<!DOCTYPE html>\n"
      R"(<html lang="en"><head><meta charset="utf-8"/>)"
      R"(<meta name="viewport" content="width=device-width"/><title>)",
      title, "</title><style>", kStyle, "</style></head><body>\n<h1>", title,
      "</h1>\n", Table("facts", Facts(plan, summary)), Charts(curves),
      Usage(plan, summary), "<h2>Flags</h2>\n", Table("flags", plan.flags),
      "</body></html>\n");
}

}  // namespace halay::worker
