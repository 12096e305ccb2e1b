# Writes the file INPUT to OUTPUT as a C string called NAME.

file(READ "${INPUT}" hex HEX)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," characters "${hex}")
file(WRITE "${OUTPUT}" "const char ${NAME}[] = {${characters} 0};\n")
