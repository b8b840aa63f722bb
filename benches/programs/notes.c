// notes COUNT [TEXT]: makes so many notes of the text, or of a number if there is none.
#include <funtrace.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    for (long left = atol(arguments[1]); left > 0; left--) {
        if (count > 2) funtrace_note("path", arguments[2]);
        else funtrace_note_number("id", left);
    }
    return 0;
}
