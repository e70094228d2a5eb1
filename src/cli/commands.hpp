// Each command gives the process's exit status. What keeps one from starting at all is thrown.
#pragma once

#include <filesystem>
#include <string>

#include "cli/host.hpp"

namespace sickle::cli {

struct ReportOptions {
  bool json = false;
  std::string device;                // such as SYCL0; empty for all
  std::filesystem::path root = "/";  // holds sys, proc and dev
};

int list_devices(const ReportOptions& options);
int check_devices(const ReportOptions& options);
int list_settings(const ReportOptions& options);

int exec_host(const HostChoice& choice);
int write_plugin(const HostChoice& choice, const std::filesystem::path& folder, bool json);
int add_cpu();

}  // namespace sickle::cli
