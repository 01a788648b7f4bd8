"""`python -m fa_course` is `fa-course`, for installs whose scripts folder is not on the PATH."""

from fa_course.cli import main

if __name__ == "__main__":
    main()
