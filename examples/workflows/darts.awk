BEGIN {
    srand(seed + 1)
    for (n = 0; n < darts; n++) inside += (rand() ^ 2 + rand() ^ 2 < 1)
    print 4 * inside / darts
}
