# The launcher carries the templates, so that it needs no file at run time.
file(READ job.yaml.in job)
file(READ secret.yaml.in secret)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS job.yaml.in
             secret.yaml.in)
file(CONFIGURE
  OUTPUT "${PROJECT_BINARY_DIR}/generated/tools/launcher/kubernetes/templates.inc"
  CONTENT "constexpr std::string_view kJobTemplate = R\"yaml(@job@)yaml\";
constexpr std::string_view kSecretTemplate = R\"yaml(@secret@)yaml\";\n" @ONLY)

target_sources(halay_launcher PRIVATE command.cc manifests.cc)
