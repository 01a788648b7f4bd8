import os

os.environ["FA_COURSE_BACKEND"] = "emulator"
