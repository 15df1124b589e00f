# Rscript rotations_and_pls.R IN.json OUT.json: R's rotations and PLS fits on one table.
paths <- commandArgs(TRUE)
given <- jsonlite::fromJSON(paths[1])
X <- given$x
out <- list()
suppressMessages(library(pls))  # RMSEP looks MSEP up by name

from <- function(package, ...) {
  list(status = "ok", program = paste("R", package), version = packageDescription(package)$Version, ...)
}
plain <- function(m) matrix(m, nrow(m))

# The best of many starts, run to convergence: by default R takes one, and stops at 1e-5.
best <- function(k, run, loss) {
  set.seed(1)
  starts <- c(list(diag(k)), replicate(30, qr.Q(qr(matrix(rnorm(k * k), k))), simplify = FALSE))
  fits <- lapply(starts, run)
  fits[[which.min(sapply(fits, loss))]]
}

rotations <- function(k, scale) {
  A <- unname(cor(X, prcomp(X, scale. = scale)$x[, 1:k]))
  V <- best(k, function(start) {
    L <- A %*% start
    for (again in 1:50) L <- plain(stats::varimax(L, eps = 1e-15)$loadings)
    L
  }, function(L) -sum(apply(L^2 / rowSums(L^2), 2, var)))
  pro <- stats::promax(V)
  rough <- best(k, function(start) suppressWarnings(GPArotation::oblimin(A, Tmat = start)),
                function(fit) tail(fit$Table[, 2], 1))
  obl <- GPArotation::oblimin(A, Tmat = rough$Th, eps = 1e-8 * nrow(A), maxit = 5000)
  stopifnot(obl$convergence)
  answers <- list(
    varimax = from("stats", k = k, loadings = V, correlations = diag(k)),
    promax = from("stats", k = k, loadings = plain(pro$loadings),
                  correlations = solve(crossprod(pro$rotmat))),
    oblimin = from("GPArotation", k = k, loadings = plain(obl$loadings), correlations = obl$Phi)
  )
  if (scale && nrow(X) > ncol(X)) for (method in names(answers)) {
    fit <- psych::principal(X, k, rotate = method)
    answers[[paste0("principal_", method)]] <- from(
      "psych", k = k, loadings = plain(fit$loadings), communalities = unname(fit$communality),
      explained_variance = unname(fit$Vaccounted[1, ]), scores_first_5 = plain(fit$scores[1:5, ])
    )
  }
  answers
}

partial_least_squares <- function(Y, scale, most) {
  fit <- pls::plsr(Y ~ X, ncomp = most, scale = scale, method = "kernelpls", validation = "CV",
                   segments = split(seq_len(nrow(X)), given$folds))
  b <- unname(coef(fit, ncomp = 1:most, intercept = TRUE))  # term, target, k
  errors <- unname(pls::RMSEP(fit, estimate = "CV", intercept = FALSE)$val)  # 1, target, k
  slopes <- b[-1, , , drop = FALSE] / if (scale) fit$scale else 1
  by_k <- function(values) t(matrix(values, ncol(Y)))
  list(coef_from_k1 = aperm(slopes, 3:1), intercept_from_k1 = by_k(b[1, , ]),
       cv10_rmsep_from_k1 = by_k(errors))
}

if (!is.null(given$k)) {
  out$rotations <- list(correlation = rotations(given$k, TRUE), covariance = rotations(given$k, FALSE))
}
if (!is.null(given$targets)) {
  most <- min(ncol(X), 15)
  one <- given$targets[, 1, drop = FALSE]
  out$pls <- from(
    "pls", ncomp = most,
    unscaled = partial_least_squares(one, FALSE, most),
    scaled = partial_least_squares(one, TRUE, most),
    unscaled_3_targets = partial_least_squares(given$targets, FALSE, most),
    scaled_3_targets = partial_least_squares(given$targets, TRUE, most)
  )
}
jsonlite::write_json(out, paths[2], auto_unbox = TRUE, digits = NA)
