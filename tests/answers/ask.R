# Rscript ask.R IN.json OUT.json: what R's packages answer on one table. __main__.py runs this.
paths <- commandArgs(TRUE)
given <- jsonlite::fromJSON(paths[1])
X <- given$x
y <- given$y
n <- nrow(X)
p <- ncol(X)
rank <- min(n - 1, p)
R <- cor(X)

from <- function(package, ...) {
  list(status = "ok", program = paste("R", package), version = packageDescription(package)$Version, ...)
}
leading <- function(passes) sum(cumprod(passes))
not_run <- list(status = "not_run")

rules <- function(pc, scale) {
  ev <- pc$sdev[1:rank]^2
  padded <- c(ev, rep(0, p - rank))
  level <- sum(ev) / p
  scree <- nFactors::nScree(x = ev, aparallel = rep(level, rank))
  above <- function(cut) {
    nFactors::nScree(x = padded, aparallel = rep(level, p), criteria = cut)$Components$nkaiser
  }
  gcv <- FactoMineR::estim_ncp(X, scale = scale, method = "GCV")
  out <- list(
    kaiser = from("nFactors", k = above(level)),
    jolliffe = from("nFactors", k = above(0.7 * level)),
    acceleration_factor = from("nFactors", k = scree$Components$naf),
    optimal_coordinates = from("nFactors", k = scree$Components$noc,
                               details = list(predicted = scree$Analysis$Pred.eig)),
    broken_stick = from("vegan", k = leading(pc$sdev^2 > vegan::bstick(pc))),
    zhu_ghodsi = from("igraph", k = igraph::dim_select(ev)),
    zhu_ghodsi_sqrt = from("igraph", k = igraph::dim_select(sqrt(ev))),
    gcv = from("FactoMineR", k = gcv$ncp, details = list(criterion_from_k0 = gcv$criterion)),
    bartlett = not_run, map = not_run, ekc = not_run
  )
  if (n > p) {
    test <- nFactors::nBartlett(ev, N = n, alpha = 0.05, correction = TRUE)
    out$bartlett <- from("nFactors", k = test$nFactors[["bartlett"]],
                         details = list(chisq = test$detail$bartlett.chi))
  }
  if (scale && n > p) {
    curve <- psych::vss(R, n = p - 1, n.obs = n, fm = "pc", rotate = "none", plot = FALSE)$map
    out$map <- from("psych", k = which.min(curve),
                    details = list(value_at_k0 = mean(R[upper.tri(R)]^2), curve_from_k1 = curve))
  }
  if (scale) {
    set.seed(1)
    null <- paran::paran(X, iterations = 2000, centile = 95, quietly = TRUE, status = FALSE)
    horn <- function(line) {
      from("paran", k = leading(ev > line[1:rank]),
           details = list(threshold_pooled = signif(line[1:rank], 5)))
    }
    out$parallel_mean <- horn(colMeans(null$SimEvs))
    out$parallel_p95 <- horn(null$RndEv)
  }
  out
}

regression <- function(scale, most) {
  validated <- function(...) {
    fit <- pls::pcr(y ~ X, ncomp = most, scale = scale, ...)
    curve <- c(pls::RMSEP(fit, estimate = "CV")$val)
    list(rmsep_from_k0 = curve, k_minimum = which.min(curve) - 1,
         k_onesigma = pls::selectNcomp(fit, "onesigma"))
  }
  fit <- pls::pcr(y ~ X, ncomp = most, scale = scale)
  list(
    loo = validated(validation = "LOO"),
    cv10 = validated(validation = "CV", segments = split(1:n, given$folds)),
    train_r2_from_k0 = c(pls::R2(fit, estimate = "train")$val),
    coefficients = lapply(c(2, most), function(k) {
      b <- c(coef(fit, ncomp = k, intercept = TRUE))
      list(k = k, intercept = b[1], coef_original_units = b[-1] / if (scale) fit$scale else 1,
           fitted_first_5 = unname(fitted(fit)[1:5, 1, k]))
    })
  )
}

out <- list(R = as.character(getRversion()), kmo = not_run, sphericity = not_run,
            eigenvalues = list(), eigenvectors = list(), rules = list())
for (matrix in given$matrices) {
  pc <- prcomp(X, scale. = matrix == "correlation")
  out$eigenvalues[[matrix]] <- pc$sdev[1:rank]^2
  out$eigenvectors[[matrix]] <- lapply(1:if (p > 13) 3 else p, function(j) {
    v <- unname(pc$rotation[, j])
    v * sign(v[which.max(abs(v))])
  })
  out$rules[[matrix]] <- rules(pc, matrix == "correlation")
}
if (n > p) {
  kmo <- psych::KMO(R)
  test <- psych::cortest.bartlett(R, n = n)
  out$kmo <- from("psych", values = list(overall = kmo$MSA, per_variable = unname(kmo$MSAi)))
  out$sphericity <- from("psych", values = list(chisq = test$chisq, df = test$df, p_value = test$p.value))
}
if (!is.null(y)) {
  most <- min(p, 15)
  out$pcr <- from("pls", ncomp = most, unscaled = regression(FALSE, most), scaled = regression(TRUE, most))
}
jsonlite::write_json(out, paths[2], auto_unbox = TRUE, digits = NA, na = "null")
