// Intel's adapters need hwloc, which needs libxml2, which needs a third of a bundle in ICU's tables. libxml2 turns to
// ICU only for an encoding that iconv lacks, so a bundle has this in its place: an ICU that knows no encodings.
#pragma GCC visibility push(default)
extern "C" {

void* ucnv_open_78(const char* /*encoding*/, int* status) {
  constexpr int no_such_file = 4;
  *status = no_such_file;
  return nullptr;
}

// Without a converter these have nothing to do.
void ucnv_close_78() {}
void ucnv_convertEx_78() {}
void ucnv_setFromUCallBack_78() {}
void ucnv_setToUCallBack_78() {}
void UCNV_FROM_U_CALLBACK_STOP_78() {}
void UCNV_TO_U_CALLBACK_STOP_78() {}
}
#pragma GCC visibility pop
